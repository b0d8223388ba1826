"""Models as Python objects, outside any job."""
