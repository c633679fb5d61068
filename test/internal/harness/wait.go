package harness

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	pollInterval        = 500 * time.Millisecond
	registrationTimeout = time.Minute
)

// Eventually fails the test unless check passes within the timeout.
func (s *Sandbox) Eventually(what string, timeout time.Duration, check func() error) {
	s.t.Helper()
	for began, tick := time.Now(), time.Tick(pollInterval); ; <-tick {
		err := check()
		if err == nil {
			s.t.Logf("%s: after %s", what, time.Since(began).Round(100*time.Millisecond))
			return
		}
		if time.Since(began) >= timeout {
			s.t.Fatalf("%s: not within %s: %v", what, timeout, err)
		}
	}
}

// Consistently fails the test unless check passes throughout the duration.
func (s *Sandbox) Consistently(what string, duration time.Duration, check func() error) {
	s.t.Helper()
	for began, tick := time.Now(), time.Tick(pollInterval); ; <-tick {
		if err := check(); err != nil {
			s.t.Fatalf("%s: broken after %s: %v", what, time.Since(began).Round(100*time.Millisecond), err)
		}
		if time.Since(began) >= duration {
			return
		}
	}
}

// Expect returns nil if ok is true, and the formatted error otherwise.
func Expect(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// PodsRunning returns a check that each named Pod or Deployment has pods, and that all of them are running.
func (s *Sandbox) PodsRunning(names ...string) func() error {
	return func() error {
		for _, name := range names {
			pods := s.Pods(name)
			if len(pods) == 0 {
				return fmt.Errorf("there is no pod %s", name)
			}
			for _, pod := range pods {
				if pod.Status.Phase != corev1.PodRunning {
					return fmt.Errorf("pod %s is %s", pod.Name, pod.Status.Phase)
				}
			}
		}
		return nil
	}
}

// Settled returns a check that there are exactly n NodeClaims, machines and Nodes, and that each claim is ready
// and has its machine and Node. It ignores the machines named in foreign, and their Nodes.
func (s *Sandbox) Settled(n int, foreign ...string) func() error {
	return func() error {
		claims := s.Claims()
		machines := slices.DeleteFunc(s.Machines(), func(m Machine) bool { return slices.Contains(foreign, m.Name) })
		nodes := slices.DeleteFunc(s.Nodes(), func(node corev1.Node) bool {
			// In either mode, AKS puts a machine's name into that of its Node.
			return slices.ContainsFunc(foreign, func(name string) bool { return strings.Contains(node.Name, "-"+name+"-") })
		})
		if len(claims) != n || len(machines) != n || len(nodes) != n {
			return fmt.Errorf("there are %d claims, %d machines and %d nodes, want %d of each", len(claims), len(machines), len(nodes), n)
		}
		for _, claim := range claims {
			switch {
			case claim.DeletionTimestamp != nil || !claim.StatusConditions().Root().IsTrue():
				return fmt.Errorf("claim %s is not ready", claim.Name)
			case !slices.ContainsFunc(machines, func(m Machine) bool { return m.NodeClaim == claim.Name }):
				return fmt.Errorf("claim %s has no machine", claim.Name)
			case !slices.ContainsFunc(nodes, func(node corev1.Node) bool { return node.Spec.ProviderID == claim.Status.ProviderID }):
				return fmt.Errorf("no node has claim %s's provider ID, %s", claim.Name, claim.Status.ProviderID)
			}
		}
		return nil
	}
}

// EventSays returns a check that some event with the reason has text in its message. An empty reason matches any.
func (s *Sandbox) EventSays(reason, text string) func() error {
	return func() error {
		events := s.Events(reason)
		found := slices.ContainsFunc(events, func(event corev1.Event) bool { return strings.Contains(event.Message, text) })
		return Expect(found, "none of %d events with reason %q says %q", len(events), reason, text)
	}
}
