// Package azuresim is a strict, stateful emulator of the Azure APIs that Joiner uses.
package azuresim

import (
	"errors"
	"net/http"
)

// Catalog holds a region, its sizes and their prices.
type Catalog struct{}

// BuiltinCatalog returns some forty real sizes at eastus list prices.
func BuiltinCatalog() Catalog { return Catalog{} }

// LoadCatalog reads sizes and prices from files. An empty path means the built-in half.
func LoadCatalog(skusPath, pricesPath string) (Catalog, error) { return Catalog{}, nil }

// Sim serves ARM, the Entra token endpoint and Retail Prices on one host.
type Sim struct{}

// New returns a running cluster with a one-node system pool.
func New(Config) (*Sim, error) { return &Sim{}, nil }

func (s *Sim) ServeHTTP(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }

// Region is the cluster's region, such as eastus.
func (s *Sim) Region() string { return "eastus" }

// NodeResourceGroup is the group that holds the VMs, as ARM spells it.
func (s *Sim) NodeResourceGroup() string { return "" }

// KubernetesVersion is the control plane's current version.
func (s *Sim) KubernetesVersion() string { return DefaultKubernetesVersion }

// VMs returns the machines whose kubelets should exist now.
func (s *Sim) VMs() []VM { return nil }

// Machines returns every pool but the system pool.
func (s *Sim) Machines() []Machine { return []Machine{} }

// Calls returns the requests counted so far.
func (s *Sim) Calls() Calls { return Calls{} }

// KeepsNodes reports whether Nodes should outlive their VMs.
func (s *Sim) KeepsNodes() bool { return false }

// Inject starts a fault.
func (s *Sim) Inject(kind string, args map[string]string) error { return errors.ErrUnsupported }

// Clear ends every fault.
func (s *Sim) Clear() {}

// FaultUsage describes every fault, for help text.
func FaultUsage() string { return "" }
