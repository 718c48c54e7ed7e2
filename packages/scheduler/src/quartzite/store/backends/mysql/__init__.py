"""The parts of the store that are written for MySQL and MariaDB."""
