# shellcheck shell=bash disable=SC2154
# PostgreSQL, MySQL and PgBouncer. Commits are durable, as they are for users.
# The administrator of both databases is pawl, with the password pawl.

postgres_home=$cache/postgres-18
mysql_home=$cache/mysql-8.4

# initialize NAME COMMAND...: COMMAND fills data.new, which becomes the data
# folder only when it is complete.
initialize() {
	local name=$1 dir=$state/$1
	shift
	[[ -d $dir/data ]] && return
	rm -rf "$dir/data.new"
	(cd "$dir" && "${unprivileged[@]}" "$@") >"$dir/log" 2>&1 || give_up "$name" "could not be initialized"
	mv "$dir/data.new" "$dir/data"
}

postgres_install() { install_once "$postgres_home" conda_create "$postgres_home" postgresql=18; }

postgres_launch() {
	local dir=$state/postgres
	hand_over "$dir"
	echo pawl >"$dir/password"
	initialize postgres "$postgres_home/bin/initdb" --pgdata "$dir/data.new" --no-sync \
		--username pawl --pwfile "$dir/password" --auth scram-sha-256 --encoding UTF8 --locale C
	# PostgreSQL clears its own stale lock, unless another process now has that pid.
	if kill -0 "$(head -n 1 "$dir/data/postmaster.pid" 2>/dev/null)" 2>/dev/null; then
		rm -f "$dir/data/postmaster.pid"
	fi
	launch postgres "${unprivileged[@]}" "$postgres_home/bin/postgres" -D "$dir/data" \
		-c listen_addresses=127.0.0.1 -c "port=$(port_of postgres)" -c unix_socket_directories= \
		-c max_connections=300 -c shared_buffers=512MB -c max_wal_size=4GB \
		-c fsync=on -c synchronous_commit=on -c log_checkpoints=off -c "log_line_prefix=%m [%p] %d "
}

# postgres_answers NAME
postgres_answers() {
	"$postgres_home/bin/psql" --no-psqlrc --command "SELECT 1" \
		"postgres://pawl:pawl@$(addr_of "$1")/postgres?sslmode=disable&connect_timeout=5" >/dev/null 2>&1
}

postgres_ready() { postgres_answers postgres; }

# SIGTERM would wait for every client to leave.
postgres_stop_signal() { echo INT; }

postgres_env() {
	export_line PAWL_TEST_POSTGRES "postgres://pawl:pawl@$(addr_of postgres)/postgres?sslmode=disable"
}

mysql_install() { install_once "$mysql_home" conda_create "$mysql_home" mysql-server=8.4 mysql-client=8.4; }

mysql_launch() {
	local dir=$state/mysql
	hand_over "$dir"
	cat >"$dir/init.sql" <<-EOF
		CREATE DATABASE pawl;
		CREATE USER pawl IDENTIFIED BY 'pawl';
		GRANT ALL ON *.* TO pawl WITH GRANT OPTION;
		ALTER USER root@localhost ACCOUNT LOCK;
	EOF
	initialize mysql "$mysql_home/bin/mysqld" --no-defaults --initialize-insecure \
		"--datadir=$dir/data.new" "--init-file=$dir/init.sql"
	rm -f "$dir/data/mysql.sock.lock"
	# The socket's path is relative because an absolute one may pass the limit of about 100 bytes.
	launch mysql "${unprivileged[@]}" "$mysql_home/bin/mysqld" --no-defaults "--datadir=$dir/data" \
		--bind-address=127.0.0.1 "--port=$(port_of mysql)" --socket=mysql.sock --mysqlx=OFF \
		--skip-name-resolve --max-connections=300 --innodb-buffer-pool-size=512M \
		--innodb-redo-log-capacity=512M --innodb-flush-log-at-trx-commit=1
}

mysql_ready() {
	MYSQL_PWD=pawl "$mysql_home/bin/mysql" --no-defaults --host 127.0.0.1 --port "$(port_of mysql)" \
		--user pawl --connect-timeout 5 --execute "SELECT 1" >/dev/null 2>&1
}

mysql_stop_signal() { echo TERM; }
mysql_env() { export_line PAWL_TEST_MYSQL "mysql://pawl:pawl@$(addr_of mysql)/pawl"; }

pgbouncer_program() { PATH=$PATH:/usr/sbin command -v pgbouncer; }

pgbouncer_install() {
	pgbouncer_program >/dev/null && return
	if ((EUID != 0)) || ! have apt-get; then
		die "pgbouncer is not on PATH. Install your system's package (sudo apt-get install pgbouncer)," \
			"or name only the other servers."
	fi
	say "installing pgbouncer"
	apt-get update -qq >&2
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends pgbouncer >/dev/null
}

pgbouncer_launch() {
	local dir=$state/pgbouncer
	hand_over "$dir"
	echo '"pawl" "pawl"' >"$dir/users"
	# With auth_user, roles that tests create are looked up in PostgreSQL.
	cat >"$dir/pgbouncer.ini" <<-EOF
		[databases]
		* = host=127.0.0.1 port=$(port_of postgres)

		[pgbouncer]
		listen_addr = 127.0.0.1
		listen_port = $(port_of pgbouncer)
		unix_socket_dir =
		pool_mode = transaction
		auth_type = scram-sha-256
		auth_file = $dir/users
		auth_user = pawl
		admin_users = pawl
		max_client_conn = 500
		default_pool_size = 20
		; Rotating the connections exposes code that relies on session state.
		server_round_robin = 1
		server_login_retry = 1
		autodb_idle_timeout = 60
		log_connections = 0
		log_disconnections = 0
		log_stats = 0
	EOF
	launch pgbouncer "${unprivileged[@]}" "$(pgbouncer_program)" "$dir/pgbouncer.ini"
}

pgbouncer_ready() {
	if running postgres; then postgres_answers pgbouncer; else listening "$(port_of pgbouncer)"; fi
}

# From version 1.23, SIGTERM waits for every client to leave. A pooler has nothing to save.
pgbouncer_stop_signal() { echo KILL; }
pgbouncer_env() { export_line PAWL_TEST_PGBOUNCER "$(addr_of pgbouncer)"; }
