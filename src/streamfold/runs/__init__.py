"""Running a job on either engine, and what comes of it."""
