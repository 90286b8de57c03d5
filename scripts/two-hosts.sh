#!/usr/bin/env bash
# Trains with two ranks that share nothing but a network: each has its own network namespace and host name, and Open MPI
# is held to TCP. It needs root, iproute2 and Open MPI.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'ip netns delete weft-1; ip netns delete weft-2; rm -rf "$work"' EXIT
for n in 1 2; do ip netns add "weft-$n"; done
ip link add wire netns weft-1 type veth peer name wire netns weft-2
for n in 1 2; do
  ip -n "weft-$n" address add "10.77.0.$n/24" dev wire
  for link in lo wire; do ip -n "weft-$n" link set "$link" up; done
done

# Stands in for ssh: it runs a command on the "host" of that address.
cat >"$work/on" <<'END'
#!/usr/bin/env bash
host=weft-${1##*.}
shift
exec ip netns exec "$host" unshare --uts sh -c "hostname $host; $*"
END
chmod +x "$work/on"

export WEFT_DEVICE=cpu
rank="$(command -v node) $PWD/__test__/system/distributed/rank.mjs"
mkdir "$work/alone" "$work/two"
$rank train "$work/alone"
"$work/on" 10.77.0.1 mpirun.openmpi --allow-run-as-root --host 10.77.0.1,10.77.0.2 -x WEFT_DEVICE \
  --mca plm_rsh_agent "$work/on" --mca pml ob1 --mca btl tcp,self "$rank" train "$work/two"

node --input-type=module - "$work" <<'END'
import { readFileSync } from 'node:fs';
import { assertLikeAlone, WAYS } from './__test__/system/distributed/jobs.mjs';
const read = (file) => JSON.parse(readFileSync(`${process.argv[2]}/${file}.json`, 'utf8'));
for (const way of WAYS) assertLikeAlone(read('two/train-1')[way], read('alone/train-0')[way], way);
END
echo "Two hosts match one process, after $(ip netns exec weft-2 cat /sys/class/net/wire/statistics/rx_bytes) bytes over the wire"
