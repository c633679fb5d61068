package sandbox

// fastArgs shorten every timer of Joiner's own to 20 s or less, and a capacity block to exactly 20 s.
// They leave --brake-backoff alone, so that a stop of launches lasts through a test.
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
