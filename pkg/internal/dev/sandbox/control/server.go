package control

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"net/http"
	"os"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// Platform is the part of the emulated Azure or the libvirt host that commands can query and inject faults into.
type Platform interface {
	Machines() ([]azuresim.Machine, error)
	Calls() (azuresim.Calls, error)
	Inject(kind string, args map[string]string) error
	Clear() error
}

// Controller starts and stops replicas of the joiner binary.
type Controller interface {
	Start(ctx context.Context, args []string) error
	StartStandby(ctx context.Context, args []string) error
	Stop() error
	Kill()
}

// Kubernetes is the part of the control plane that commands can act on.
type Kubernetes interface {
	RestartAPIServer(ctx context.Context, downtime time.Duration) error
}

// Server serves the Client's requests inside the supervisor.
type Server struct {
	token string
	mux   *http.ServeMux
}

// NewServer returns a Server with a new token. Each request is named after the command of joiner-sandbox that sends it.
func NewServer(platform Platform, controller Controller, plane Kubernetes, status func() (Status, error)) *Server {
	s := &Server{token: rand.Text(), mux: http.NewServeMux()}
	s.handle("status", func(*http.Request) (any, error) { return status() })
	s.handle("machines", func(*http.Request) (any, error) { return platform.Machines() })
	s.handle("calls", func(*http.Request) (any, error) { return platform.Calls() })
	s.handle("fault", withBody(func(_ context.Context, f fault) error { return platform.Inject(f.Kind, f.Args) }))
	s.handle("fault/clear", func(*http.Request) (any, error) { return nil, platform.Clear() })
	s.handle("controller/start", withBody(controller.Start))
	s.handle("controller/standby", withBody(controller.StartStandby))
	s.handle("controller/stop", func(*http.Request) (any, error) { return nil, controller.Stop() })
	s.handle("controller/kill", func(*http.Request) (any, error) { controller.Kill(); return nil, nil })
	s.handle("apiserver/restart", withBody(plane.RestartAPIServer))
	return s
}

// withBody adapts a function with one argument and no result to a handler that decodes the argument from the request's body.
func withBody[T any](do func(context.Context, T) error) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		var body T
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return nil, err
		}
		return nil, do(r.Context(), body)
	}
}

// Publish writes the Server's URL and token to the sandbox's directory, where Connect finds them.
func (s *Server) Publish(dir workdir.Dir, url string) error {
	data, err := json.Marshal(endpoint{URL: url, Token: s.token})
	if err != nil {
		return err
	}
	// Write and then rename, so that no command reads a half-written file.
	partial := endpointFile(dir) + ".partial"
	if err := os.WriteFile(partial, data, 0o600); err != nil {
		return err
	}
	return os.Rename(partial, endpointFile(dir))
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+s.token)) != 1 {
		http.Error(w, "the token is not this sandbox's", http.StatusUnauthorized)
		return
	}
	s.mux.ServeHTTP(w, r)
}

func (s *Server) handle(request string, answer func(*http.Request) (any, error)) {
	s.mux.HandleFunc("POST /"+request, func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		} else if result != nil {
			_ = json.NewEncoder(w).Encode(result) // This fails only if the client has gone.
		}
	})
}
