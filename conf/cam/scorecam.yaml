name: scorecam
