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

// Platform is where the machines are, as commands see it.
type Platform interface {
	Machines() ([]azuresim.Machine, error)
	Calls() (azuresim.Calls, error)
	Inject(kind string, args map[string]string) error
	Clear() error
}

// Controller is the joiner process, as commands see it.
type Controller interface {
	Start(ctx context.Context, args []string) error
	StartStandby(ctx context.Context, args []string) error
	Stop() error
	Kill()
}

// Kubernetes is the control plane, as commands see it.
type Kubernetes interface {
	RestartAPIServer(ctx context.Context, downtime time.Duration) error
}

// Server answers commands.
type Server struct {
	token string
	mux   *http.ServeMux
}

// NewServer returns a Server with a new token.
func NewServer(platform Platform, controller Controller, plane Kubernetes, status func() (Status, error)) *Server {
	s := &Server{token: rand.Text(), mux: http.NewServeMux()}
	s.handle("GET /status", func(*http.Request) (any, error) { return status() })
	s.handle("GET /machines", func(*http.Request) (any, error) { return platform.Machines() })
	s.handle("GET /calls", func(*http.Request) (any, error) { return platform.Calls() })
	s.handle("POST /faults", withBody(func(_ context.Context, f fault) error { return platform.Inject(f.Kind, f.Args) }))
	s.handle("DELETE /faults", func(*http.Request) (any, error) { return nil, platform.Clear() })
	s.handle("POST /controller/start", withBody(controller.Start))
	s.handle("POST /controller/standby", withBody(controller.StartStandby))
	s.handle("POST /controller/stop", func(*http.Request) (any, error) { return nil, controller.Stop() })
	s.handle("POST /controller/kill", func(*http.Request) (any, error) { controller.Kill(); return nil, nil })
	s.handle("POST /apiserver/restart", withBody(plane.RestartAPIServer))
	return s
}

// withBody answers a command that has one argument and no result.
func withBody[T any](do func(context.Context, T) error) func(*http.Request) (any, error) {
	return func(r *http.Request) (any, error) {
		var body T
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			return nil, err
		}
		return nil, do(r.Context(), body)
	}
}

// Publish tells commands that the Server is at url.
func (s *Server) Publish(dir workdir.Dir, url string) error {
	data, err := json.Marshal(endpoint{URL: url, Token: s.token})
	if err != nil {
		return err
	}
	// Renamed into place, so that no command reads half of it.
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

func (s *Server) handle(pattern string, answer func(*http.Request) (any, error)) {
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result) // fails only if the command has gone
	})
}
