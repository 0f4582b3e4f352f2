# shellcheck shell=bash disable=SC2154
# Apache Kafka: one broker ("kafka") and a cluster of three ("kafka-1" to "kafka-3").

kafka_version=4.4.0
kafka_home=$cache/kafka-$kafka_version
kafka_users=(admin app1 app2 app3 app4)

kafka_install() {
	need java "Kafka needs Java 17 or later."
	install_once "$kafka_home" kafka_download
}

kafka_download() {
	need mvn "Maven downloads Kafka's jars; install your system's maven package."
	mvn --batch-mode --quiet --file "$lib/kafka-pom.xml" "-Dkafka.version=$kafka_version" \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
		-DincludeScope=runtime "-DoutputDirectory=$kafka_home"
}

# kafka_tool CLASS ARGS...: tools are short-lived, so start-up time is what counts.
kafka_tool() {
	java -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dpawl.log.level=WARN \
		"-Dlog4j2.configurationFile=$lib/log4j2.properties" -cp "$kafka_home/*" "$@"
}

kafka_tool_class() {
	local tools=org.apache.kafka.tools
	case $1 in
	*.*) echo "$1" ;;
	acls) echo $tools.AclCommand ;;
	configs) echo $tools.ConfigCommand ;;
	console-consumer) echo $tools.consumer.ConsoleConsumer ;;
	console-producer) echo $tools.ConsoleProducer ;;
	consumer-groups) echo $tools.consumer.group.ConsumerGroupCommand ;;
	consumer-perf-test) echo $tools.ConsumerPerformance ;;
	delete-records) echo $tools.DeleteRecordsCommand ;;
	get-offsets) echo $tools.GetOffsetShell ;;
	groups) echo $tools.GroupsCommand ;;
	leader-election) echo $tools.LeaderElectionCommand ;;
	metadata-quorum) echo $tools.MetadataQuorumCommand ;;
	producer-perf-test) echo $tools.ProducerPerformance ;;
	reassign-partitions) echo $tools.reassign.ReassignPartitionsCommand ;;
	topics) echo $tools.TopicCommand ;;
	*) die "unknown Kafka tool '$1'. Give a class, or a name such as topics or consumer-groups." ;;
	esac
}

# Timers are short so that tests of expiry, retention and compaction are too.
kafka_common_config() {
	cat <<-EOF
		process.roles=broker,controller
		controller.listener.names=CONTROLLER
		inter.broker.listener.name=PLAINTEXT
		listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL
		log.dirs=$state/$1/data
		auto.create.topics.enable=false
		num.network.threads=2
		num.io.threads=4
		offsets.topic.num.partitions=3
		transaction.state.log.num.partitions=3
		group.initial.rebalance.delay.ms=0
		group.min.session.timeout.ms=500
		group.consumer.min.session.timeout.ms=1000
		group.consumer.session.timeout.ms=10000
		group.consumer.min.heartbeat.interval.ms=100
		group.consumer.heartbeat.interval.ms=1000
		# A record with an old timestamp stays, unless its topic sets retention.ms.
		log.retention.ms=-1
		log.retention.check.interval.ms=1000
		log.initial.task.delay.ms=1000
		log.segment.delete.delay.ms=1000
		log.cleaner.backoff.ms=1000
		log.cleaner.dedupe.buffer.size=16777216
	EOF
}

kafka_single_config() {
	local user accounts=
	for user in "${kafka_users[@]}"; do
		accounts+=" user_$user=\"$user-secret\""
	done
	cat <<-EOF
		node.id=1
		controller.quorum.voters=1@127.0.0.1:$(port_of kafka-controller)
		listeners=PLAINTEXT://$(addr_of kafka),SASL_SSL://$(addr_of kafka-secure),CONTROLLER://$(addr_of kafka-controller)
		advertised.listeners=PLAINTEXT://$(addr_of kafka),SASL_SSL://$(addr_of kafka-secure)
		offsets.topic.replication.factor=1
		transaction.state.log.replication.factor=1
		transaction.state.log.min.isr=1
		authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
		super.users=User:ANONYMOUS;User:admin
		sasl.enabled.mechanisms=PLAIN
		listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required$accounts;
		ssl.keystore.type=PEM
		ssl.keystore.location=$state/kafka/tls/broker.pem
	EOF
}

kafka_cluster_config() {
	cat <<-EOF
		node.id=${1#kafka-}
		controller.quorum.voters=1@$(addr_of kafka-1-controller),2@$(addr_of kafka-2-controller),3@$(addr_of kafka-3-controller)
		listeners=PLAINTEXT://$(addr_of "$1"),CONTROLLER://$(addr_of "$1-controller")
		advertised.listeners=PLAINTEXT://$(addr_of "$1")
		default.replication.factor=3
		min.insync.replicas=2
		offsets.topic.replication.factor=3
		transaction.state.log.replication.factor=3
		transaction.state.log.min.isr=2
		# A killed broker may register again only when its session has expired.
		broker.session.timeout.ms=6000
		broker.heartbeat.interval.ms=1000
	EOF
}

# The CA is kept across restarts, because running clients have loaded it.
kafka_certificates() {
	local dir=$state/kafka/tls
	[[ -e $dir/broker.pem ]] && return
	need openssl "It makes the certificate of Kafka's TLS listener."
	mkdir -p "$dir"
	(
		cd "$dir" &&
			openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj "/CN=pawl test CA" \
				-keyout ca.key -out ca.pem &&
			openssl req -newkey rsa:2048 -nodes -subj /CN=localhost -keyout broker.key -out broker.csr &&
			openssl x509 -req -in broker.csr -CA ca.pem -CAkey ca.key -set_serial 1 -days 825 \
				-extfile <(echo "subjectAltName=DNS:localhost,IP:127.0.0.1") -out broker.crt &&
			rm ca.key && cat broker.key broker.crt >broker.pem
	) >"$state/kafka/log" 2>&1 || give_up kafka "has no certificate"
}

kafka_launch() {
	local name=$1 dir=$state/$1 heap=512m kind=cluster
	# The cluster is there to be restarted, so its brokers would never repay the optimizing compiler.
	local tuning=(-XX:+UseSerialGC -XX:TieredStopAtLevel=1)
	if [[ $name == kafka ]]; then
		heap=1g kind=single tuning=(-XX:+UseG1GC -XX:MaxGCPauseMillis=20)
		kafka_certificates
	fi
	{ kafka_common_config "$name" && "kafka_${kind}_config" "$name"; } >"$dir/server.properties"
	if [[ ! -e $dir/data/meta.properties ]]; then
		kafka_tool kafka.tools.StorageTool format --cluster-id cGF3bC10ZXN0LWthZmthIQ \
			--config "$dir/server.properties" >"$dir/log" 2>&1 || give_up "$name" "could not format its storage"
	fi
	launch "$name" java -Xms256m "-Xmx$heap" "${tuning[@]}" \
		-Djava.net.preferIPv4Stack=true "-Dlog4j2.configurationFile=$lib/log4j2.properties" \
		-cp "$kafka_home/*" kafka.Kafka "$dir/server.properties"
}

# The port opens long before the broker serves; this line follows its unfencing.
kafka_ready() { grep -q "Kafka Server started" "$state/$1/log" && listening "$(port_of "$1")"; }

kafka_stop_signal() {
	local peer
	[[ $1 != kafka ]] || { echo TERM && return; }
	for peer in kafka-1 kafka-2 kafka-3; do
		if [[ $peer != "$1" ]] && running $peer; then echo TERM && return; fi
	done
	# The last of three has no quorum to grant its shutdown, and would wait for minutes.
	echo KILL
}

kafka_env() {
	local user accounts=
	if [[ $1 != kafka ]]; then
		export_line PAWL_TEST_KAFKA_CLUSTER "$(addr_of kafka-1),$(addr_of kafka-2),$(addr_of kafka-3)"
		return
	fi
	for user in "${kafka_users[@]}"; do
		accounts+=",$user:$user-secret"
	done
	export_line PAWL_TEST_KAFKA "$(addr_of kafka)"
	export_line PAWL_TEST_KAFKA_SECURE "$(addr_of kafka-secure)"
	export_line PAWL_TEST_KAFKA_SECURE_CA "$state/kafka/tls/ca.pem"
	export_line PAWL_TEST_KAFKA_SECURE_USERS "${accounts#,}"
}
