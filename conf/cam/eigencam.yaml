name: eigencam
