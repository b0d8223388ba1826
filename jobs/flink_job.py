"""Runs a job file on a Flink cluster: flink run -py jobs/flink_job.py JOB.toml"""

from streamfold.cluster.entry import main

if __name__ == "__main__":
    main()
