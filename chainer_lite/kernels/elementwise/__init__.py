"""Running a formula on arrays."""
