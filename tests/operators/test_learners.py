import pytest

from streamfold.schemas.job import Job
from tests.learners.test_conformance import NAMES, spec_of
from tests.operators import rig


@pytest.mark.cluster
def test_every_model_has_its_local_scores_on_flink(flink_cluster, topic):
    rig.produce(topic, rig.generated("agrawal:drift=2000,noise=0.05", 4000))
    models = tuple(map(spec_of, NAMES))
    job = Job(source=topic, target="class", models=models, parallelism=2, bounded=True)
    local = rig.locally(job)
    with rig.start(flink_cluster, job) as running:
        running.finish()
    assert running.report().samples == 4000
    assert running.report().models == local.models
