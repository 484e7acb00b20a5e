"""One reader for each way of laying out images and labels."""
