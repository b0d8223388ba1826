"""Python classes for the messages of a Protobuf schema, as a producer would generate them."""

from google.protobuf import descriptor_pool, message_factory

from streamfold.streams.formats.protobuf import compiled


def message_classes(schema):
    pool, classes = descriptor_pool.DescriptorPool(), {}
    files = compiled(schema.text, tuple(schema.references.items())).file
    for file in files:
        pool.Add(file)
    for file in files:
        for message in pool.FindFileByName(file.name).message_types_by_name.values():
            for each in (message, *message.nested_types):
                classes[each.full_name] = message_factory.GetMessageClass(each)
    return classes
