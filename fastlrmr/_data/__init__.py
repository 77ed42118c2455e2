"""The data of this process: its validation, and its partition among the nodes."""
