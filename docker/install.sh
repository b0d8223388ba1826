#!/bin/sh
# install.sh SOURCE PREFIX: Streamfold, Flink, Java and the Kafka connector, all under PREFIX.
set -eu
source=$1
prefix=$2
python=$prefix/python/bin/python

python3 -m venv "$prefix/python"
"$python" -m pip install --quiet --no-cache-dir "$source[flink]"
ln -s "$("$python" -c 'from streamfold.cluster.local.standalone import flink_home; print(flink_home())')" "$prefix/flink"
ln -s "$("$python" -c 'from streamfold.cluster.local.java import JAVA_HOME; print(JAVA_HOME)')" "$prefix/java"
STREAMFOLD_CACHE=$prefix/cache "$python" -c 'from streamfold.cluster.local.jars import connector_jars; connector_jars()'
# Kafka's client registers its OAuth code for the whole JVM, so all jobs need one copy.
find "$prefix/cache/jars" -name '*.jar' -exec ln -s {} "$prefix/flink/lib/" ';'
