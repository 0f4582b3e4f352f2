# shellcheck shell=bash disable=SC2154
# Starts, finds and ends server processes. Server NAME keeps everything in
# $state/NAME/, and that path is on its command line.

# The databases refuse to run as root. Elsewhere, env is a prefix that does nothing.
unprivileged=(env)
if ((EUID == 0)); then
	unprivileged=(setpriv --reuid nobody --regid "$(id -g nobody)" --clear-groups)
fi

# hand_over DIR: lets the account that runs the databases write to DIR.
hand_over() {
	((EUID == 0)) || return 0
	chown nobody "$1"
	"${unprivileged[@]}" test -w "$1" ||
		die "the account 'nobody' cannot reach $1. Set PAWL_SERVERS_DIR to a path whose parents all can enter."
}

pid_of() { cat "$state/$1/pid" 2>/dev/null; }

# A recorded pid may be dead or reused, so it counts only while its command
# line names the server's folder.
running() {
	local pid
	pid=$(pid_of "$1") && [[ $(ps -ww -o args= -p "$pid" 2>/dev/null) == *[\ =]"$state/$1/"* ]]
}

listening() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
gone() { ! running "$1"; }
port_free() { ! listening "$1"; }

# within SECONDS COMMAND...: polls until COMMAND succeeds.
within() {
	local deadline=$((SECONDS + $1))
	shift
	until "$@"; do
		((SECONDS < deadline)) || return 1
		sleep 0.1
	done
}

# launch NAME COMMAND...: in a session of its own, so that it outlives the
# terminal and does not get its Ctrl-C.
launch() {
	local name=$1 dir=$state/$1 detach=nohup
	shift
	have setsid && detach=setsid
	[[ ! -e $dir/log ]] || mv "$dir/log" "$dir/log.previous"
	(cd "$dir" && exec "$detach" "$@") </dev/null >>"$dir/log" 2>&1 &
	echo $! >"$dir/pid"
	disown
	# Until the exec, the command line is still this script's.
	within 5 running "$name" || give_up "$name" "did not start"
}

give_up() {
	tail -n 30 "$state/$1/log" >&2 || true
	die "$1 $2; its log is $state/$1/log"
}

# terminate NAME SIGNAL
terminate() {
	local name=$1 signal=$2 pid
	if running "$name"; then
		pid=$(pid_of "$name")
		kill "-$signal" "$pid" 2>/dev/null || true
		if ! within 60 gone "$name"; then
			say "$name ignored SIG$signal; killing it"
			kill -KILL "$pid" 2>/dev/null || true
			within 30 gone "$name" || die "$name (pid $pid) will not end"
		fi
		# A dying process loses its command line before it closes its sockets.
		within 10 port_free "$(port_of "$name")" || true
		say "$name stopped"
	fi
	rm -f "$state/$name/pid"
}
