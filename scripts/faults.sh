# shellcheck shell=bash disable=SC2034,SC2154 # Variables are shared with scripts/servers.
# The part of scripts/servers for a test that needs servers to itself. Each line of input is answered by one line,
# and the servers are removed when the input ends.
#
#   start NAME [SETTING...]   answers with the administrator's URL; a stopped server keeps its data and its port
#   stop NAME                 shuts it down cleanly
#   crash NAME                ends it without a shutdown
#   back-up NAME              copies a stopped server's data
#   restore NAME              puts that copy back
#   wipe NAME                 removes a stopped server's data, so that another server starts on its port
#   demote NAME OTHER         makes a stopped PostgreSQL a standby of OTHER
#   trade NAME OTHER          lets two stopped servers trade ports
#   wind NAME XID             sets the next transaction id of a stopped PostgreSQL whose rows are all frozen
#   credentials               answers with the folder of ca.pem, server.pem and server.key
#
# The names are any that start with postgres, mysql or mariadb; standby and pgbouncer, which both serve the one called
# postgres; clickhouse; and clickhouse18. That and postgres18 are of those versions.

start_pgbouncer() {
  local root='' libraries port
  [[ -x /usr/sbin/pgbouncer ]] || root=$(from_debian pgbouncer)
  libraries=$(debian_libraries "$root")
  port=$(port_of pgbouncer)
  echo "\"postgres\" \"$password\"" >"$work/pgbouncer.users"
  # Few server connections, taken in turn, so that a client seldom gets the same one twice.
  cat >"$work/pgbouncer.ini" <<END
[databases]
* = host=127.0.0.1 port=$(port_of postgres) auth_user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = $port
unix_socket_dir =
auth_type = scram-sha-256
auth_file = $work/pgbouncer.users
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
END
  become "$root/usr/sbin/pgbouncer" "$work/pgbouncer.ini" &>"$work/pgbouncer.log" &
  running+=("KILL:$!")
  await pgbouncer $! grep -q 'process up' "$work/pgbouncer.log"
  url=postgres://postgres:$password@127.0.0.1:$port/postgres
}

# Debian's is too old to be a target, but is a whole server, with logins and TLS. The URL is that of its HTTPS port, and
# has its HTTP port as a fragment.
start_clickhouse18() {
  local root libraries http https
  root=$(from_debian clickhouse-server)
  libraries=$(debian_libraries "$root")
  http=$(port_of clickhouse18) https=$(port_of clickhouse18s)
  cat >"$work/clickhouse18.xml" <<END
<yandex>
  <logger><console>1</console><level>information</level></logger>
  <listen_host>127.0.0.1</listen_host><http_port>$http</http_port><https_port>$https</https_port>
  <openSSL><server>
    <certificateFile>$work/server.pem</certificateFile><privateKeyFile>$work/server.key</privateKeyFile>
    <verificationMode>none</verificationMode>
  </server></openSSL>
  <path>$work/clickhouse18/</path><mark_cache_size>5368709120</mark_cache_size><timezone>UTC</timezone>
  <profiles><default/></profiles><quotas><default/></quotas>
  <users><analyst>
    <password>$password:é/@</password><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota>
  </analyst></users>
</yandex>
END
  become "$root/usr/sbin/clickhouse-server" --config-file="$work/clickhouse18.xml" &>"$work/clickhouse18.log" &
  running+=("KILL:$!")
  await clickhouse18 $! grep -q 'Ready for connections' "$work/clickhouse18.log"
  url=clickhouses://analyst:$password%3A%C3%A9%2F%40@127.0.0.1:$https/default#$http
}

start() {
  case $1 in
    postgres* | standby) start_postgres "$@" ;;
    pgbouncer) start_pgbouncer ;;
    clickhouse) start_clickhouse ;;
    clickhouse18) start_clickhouse18 ;;
    mysql*) if has_conda; then start_mysql "$@"; else start_mariadb "$@"; fi ;;
    mariadb*) start_mariadb "$@" ;;
    *) die "there is no server called $1" ;;
  esac
  echo $! >"$work/$1.id"
}

# end NAME stop|crash
end() {
  local pid index signal
  pid=$(<"$work/$1.id")
  for index in "${!running[@]}"; do
    [[ ${running[index]#*:} == "$pid" ]] || continue
    case $2:${running[index]%:*} in
      stop:QUIT) signal=INT ;; # PostgreSQL's TERM would wait for its clients to leave.
      stop:*) signal=TERM ;;
      *) signal=${running[index]%:*} ;;
    esac
    kill -s "$signal" "$pid"
    wait "$pid" 2>/dev/null || true
    unset 'running[index]'
  done
}

# rearrange COMMAND NAME [OTHER]
rearrange() {
  local data=$work/$2
  case $1 in
    back-up) rm -rf "$data.backup" && cp -a "$data" "$data.backup" ;;
    restore) rm -rf "$data" && cp -a "$data.backup" "$data" ;;
    wipe) rm -rf "$data" ;;
    demote)
      touch "$data/standby.signal"
      echo "primary_conninfo = 'host=127.0.0.1 port=$(port_of "$3") user=postgres password=$password'" \
        >>"$data/postgresql.auto.conf"
      ;;
    wind)
      local bin libraries
      bin=$(dirname "$(cut -d ' ' -f 1 "$data/postmaster.opts")")
      libraries=$(debian_libraries "${bin%/usr/lib/postgresql/*}")
      # The commit log needs the file for that id.
      quietly become truncate --size=256K "$data/pg_xact/$(printf %04X $(($3 >> 20)))"
      quietly become "$bin/pg_resetwal" -x "$3" -u "$3" "$data"
      ;;
    trade) mv "$data.port" "$work/port" && mv "$work/$3.port" "$data.port" && mv "$work/port" "$work/$3.port" ;;
  esac
}

obey() {
  local words
  make_credentials
  while read -ra words; do
    case ${words[0]} in
      start)
        start "${words[@]:1}" </dev/null
        echo "$url"
        ;;
      stop | crash)
        end "${words[1]}" "${words[0]}"
        echo ended
        ;;
      back-up | restore | wipe | demote | wind | trade)
        rearrange "${words[@]}"
        echo 'done'
        ;;
      credentials) echo "$work" ;;
      *) die "cannot ${words[*]}" ;;
    esac
  done
}
