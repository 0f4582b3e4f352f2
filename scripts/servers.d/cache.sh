# shellcheck shell=bash
# The cache of downloaded programs, shared by scripts/servers and scripts/lint.

if [[ -n ${PAWL_CACHE_DIR:-} ]]; then
	cache=$PAWL_CACHE_DIR
elif ((EUID == 0)); then
	# The databases refuse to run as root, and no one else can read root's home.
	cache=/var/cache/pawl-servers
else
	cache=${XDG_CACHE_HOME:-$HOME/.cache}/pawl-servers
fi
[[ $cache == /* ]] || cache=$PWD/$cache

say() { echo "${0##*/}: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
need() { have "$1" || die "$1 is not on PATH. $2"; }

# install_once DIR COMMAND...: fills DIR by running COMMAND. The marker is
# written last, so an interrupted download is started again, not trusted.
install_once() {
	local dir=$1
	shift
	[[ -e $dir/.installed ]] && return
	say "installing ${dir##*/} in $cache"
	mkdir -p "$cache"
	rm -rf "$dir"
	"$@" >&2 || die "could not install ${dir##*/}"
	touch "$dir/.installed"
}

# conda_create DIR PACKAGE...
conda_create() {
	local dir=$1
	shift
	need micromamba "It installs $* from conda-forge; see https://mamba.readthedocs.io."
	micromamba create --quiet --yes --root-prefix "$cache/mamba" --prefix "$dir" \
		--override-channels --channel conda-forge "$@"
}
