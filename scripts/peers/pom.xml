<?xml version="1.0" encoding="UTF-8"?>
<!-- The Java programs that the tests and the benchmark run. Each profile is one class path, which
     fetch.sh copies to target/peers. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>walfeed</groupId>
  <artifactId>peers</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <kafka>4.4.0</kafka>
    <debezium>3.7.1.Final</debezium>
    <debezium-jdbc>3.5.0.Final</debezium-jdbc>
    <flink>2.2.1</flink>
    <flink-kafka>5.0.0-2.2</flink-kafka>
  </properties>

  <profiles>
    <profile>
      <id>kafka</id>
      <dependencies>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>${kafka}</version></dependency>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-tools</artifactId><version>${kafka}</version></dependency>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-runtime</artifactId><version>${kafka}</version></dependency>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-json</artifactId><version>${kafka}</version></dependency>
        <dependency><groupId>org.apache.kafka</groupId><artifactId>connect-transforms</artifactId><version>${kafka}</version></dependency>
        <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>debezium-postgres</id>
      <dependencies>
        <dependency><groupId>io.debezium</groupId><artifactId>debezium-connector-postgres</artifactId><version>${debezium}</version></dependency>
      </dependencies>
    </profile>
    <profile>
      <id>debezium-jdbc</id>
      <dependencies>
        <dependency>
          <groupId>io.debezium</groupId><artifactId>debezium-connector-jdbc</artifactId><version>${debezium-jdbc}</version>
          <!-- Hibernate loads the worker's Jackson modules, which need the worker's Jackson. -->
          <exclusions><exclusion><groupId>com.fasterxml.jackson.core</groupId><artifactId>*</artifactId></exclusion></exclusions>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>flink</id>
      <dependencies>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-clients</artifactId><version>${flink}</version></dependency>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-connector-base</artifactId><version>${flink}</version></dependency>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-json</artifactId><version>${flink}</version></dependency>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-table-api-java-bridge</artifactId><version>${flink}</version></dependency>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-table-planner-loader</artifactId><version>${flink}</version></dependency>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-table-runtime</artifactId><version>${flink}</version></dependency>
        <dependency><groupId>org.apache.flink</groupId><artifactId>flink-sql-connector-kafka</artifactId><version>${flink-kafka}</version></dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
