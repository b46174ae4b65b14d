"""Finding the version at which a check broke or was fixed."""
