# It needs ../values/spark.yaml.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata:
  name: count
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  type: Scala
  driver: {cores: 1, memory: 1g}                   # 1 CPU and 1408Mi
  executor: {instances: 2, cores: 4, memory: 8g}   # each 4 CPUs and 9011Mi
  mode: cluster
  image: spark:4.0.1
  sparkVersion: 4.0.1
  mainClass: org.apache.spark.examples.SparkPi
  mainApplicationFile: local:///opt/spark/examples/jars/spark-examples.jar
