"""What Flink's Java API offers and its Python API does not."""

from pyflink.common import Types
from pyflink.datastream import DataStream, KeyedStream, OutputTag
from pyflink.java_gateway import get_gateway


def keyed_by_first(rows: DataStream) -> KeyedStream:
    """Keys rows of (integer, value). `key_by` would carry each through one more Python operator."""
    selector = get_gateway().jvm.KeyByKeySelector()
    keyed = rows._j_data_stream.keyBy(selector, Types.ROW([Types.INT()]).get_java_type_info())
    return KeyedStream(keyed, rows.get_type().get_field_types()[1], rows)


def side_output(step: DataStream, tag: OutputTag) -> DataStream:
    """`get_side_output` would add a Python operator too."""
    return DataStream(step._j_data_stream.getSideOutput(tag.get_java_output_tag()))


def name_state(stream: DataStream, kind: str, uid: str) -> None:
    """Give a lasting id to the source or sink that the table planner has just added.

    A savepoint finds state by these ids. The planner's own change with the shape of the job.
    """
    added = stream._j_data_stream.getExecutionEnvironment().getTransformations()
    last = added.get(added.size() - 1)
    for transformation in (last, stream._j_data_stream.getTransformation()):
        for each in transformation.getTransitivePredecessors():
            if each.getClass().getSimpleName() == kind and each.getUid() is None:
                each.setUid(uid)
                return
    raise LookupError(f"the planner added no {kind}")
