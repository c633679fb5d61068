// Package control is the protocol between the sandbox's commands and its supervisor: JSON over HTTP on loopback,
// guarded by a token that only the directory's owner can read. It may import only workdir and azuresim.
package control

import "github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"

// Status describes a running sandbox.
type Status struct {
	Dir        string `json:"dir"`
	Kubeconfig string `json:"kubeconfig"`
	APIServer  string `json:"apiServer"`
	// PID is the supervisor's process ID.
	PID        int              `json:"pid"`
	Controller ControllerStatus `json:"controller"`
	Libvirt    *LibvirtStatus   `json:"libvirt,omitempty"`
}

// LibvirtStatus describes the host of a sandbox with the libvirt back end.
type LibvirtStatus struct {
	// URI is the libvirt URI to give to virsh.
	URI string `json:"uri"`
	KVM bool   `json:"kvm"`
	// Manifest is a file with a LibvirtNodeClass for this host, and a NodePool.
	Manifest string `json:"manifest"`
	// Pool is the folder of the disks, and Logs that of the guests' logs.
	Pool string `json:"pool"`
	Logs string `json:"logs"`
	// Files is a folder that guests can read at FilesURL.
	Files    string `json:"files"`
	FilesURL string `json:"filesURL"`
}

// ControllerStatus describes the controller. The embedded status is of the oldest running replica, or else of the last to run.
type ControllerStatus struct {
	ReplicaStatus
	// Crashes counts the runs that ended without being told to.
	Crashes   int            `json:"crashes"`
	Namespace string         `json:"namespace"`
	Log       string         `json:"log"`
	Standby   *ReplicaStatus `json:"standby,omitempty"`
}

// ReplicaStatus describes a joiner process.
type ReplicaStatus struct {
	Running    bool   `json:"running"`
	PID        int    `json:"pid,omitempty"`
	MetricsURL string `json:"metricsURL"`
	HealthURL  string `json:"healthURL"`
	ReadyURL   string `json:"readyURL"`
	PprofURL   string `json:"pprofURL"`
}

// URLs returns pointers to the replica's URL fields, so that the caller can rewrite them.
func (r *ReplicaStatus) URLs() []*string {
	return []*string{&r.MetricsURL, &r.HealthURL, &r.ReadyURL, &r.PprofURL}
}

type fault struct {
	Kind string            `json:"kind"`
	Args map[string]string `json:"args"`
}

// endpoint is the content of control.json, from which a command learns the supervisor's URL and token.
type endpoint struct {
	URL   string `json:"url"`
	Token string `json:"token"`
}

func endpointFile(dir workdir.Dir) string { return dir.Run("control.json") }
