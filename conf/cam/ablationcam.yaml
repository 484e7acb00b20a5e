name: ablationcam
