package sandbox

// fastArgs shorten Joiner's own timers to 20 s or less; tests rely on --capacity-block being exactly 20 s. They leave
// --brake-backoff alone, so that once the brake has stopped a workload's launches, they stay stopped for the whole test.
var fastArgs = []string{
	"--poll-interval=3s",
	"--idle-poll-interval=10s",
	"--catalog-refresh=10s",
	"--quota-refresh=5s",
	"--gc-interval=3s",
	"--gc-grace=10s",
	"--capacity-block=20s",
	"--max-backoff=20s",
	"--initialization-timeout=20s",
	"--refusal-timeout=20s",
	"--failure-backoff=3s",
	"--max-failure-backoff=20s",
	"--repair-not-ready-toleration=20s",
	"--repair-reboot-start-timeout=20s",
	"--repair-node-problem-toleration=10s",
	"--repair-gpu-toleration=10s",
	"--repair-drain-timeout=20s",
	"--repair-quota-wait=15s",
}
