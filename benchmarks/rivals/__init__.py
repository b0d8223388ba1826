"""The default model beside refitted LightGBM and MOA's strongest learners."""
