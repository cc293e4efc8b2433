"""What exists only so that code written for Chainer keeps running."""
