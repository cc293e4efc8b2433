"""Running a model at several sizes, and recording what it does to its inputs."""
