<!-- Standard output is how these programs talk to the Go code that runs them. -->
<configuration>
  <appender name="stderr" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %level %logger{0}: %msg%n%ex{5}</pattern>
    </encoder>
  </appender>
  <!-- It warns once for each member that joins while paused, which the benchmark's all do. -->
  <logger name="org.springframework.kafka.listener.KafkaMessageListenerContainer" level="ERROR"/>
  <root level="WARN">
    <appender-ref ref="stderr"/>
  </root>
</configuration>
