package azuresim_test

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

const (
	bootDelay = 10 * time.Second
	// longEnough outlasts any operation, and refills the buckets that tests share.
	longEnough = time.Minute

	d2  = "Standard_D2s_v5"
	t4  = "Standard_NC4as_T4_v3"
	sub = azuresim.SubscriptionID
	rg  = azuresim.ResourceGroup
	mc  = azuresim.ClusterName

	poolsPath = azuresim.ClusterID + "/agentPools"
	ga        = "?api-version=" + azuresim.APIVersion
)

// env is an emulator behind TLS, with the real SDK and credential in front.
type env struct {
	*testing.T
	sim        *azuresim.Sim
	clock      *clocktesting.FakeClock
	server     *httptest.Server
	credential azcore.TokenCredential
	aks        *aks.ClientFactory
	pools      *aks.AgentPoolsClient
}

func newEnv(t *testing.T) *env { return newEnvWith(t, azuresim.Config{}) }

func newEnvWith(t *testing.T, cfg azuresim.Config) *env {
	t.Helper()
	e := &env{T: t, clock: clocktesting.NewFakeClock(time.Date(2026, time.October, 1, 12, 0, 0, 0, time.UTC))}
	cfg.Clock, cfg.BootDelay = e.clock, bootDelay
	e.sim = must(azuresim.New(cfg))
	e.server = httptest.NewTLSServer(e.sim)
	t.Cleanup(e.server.Close)
	e.credential = e.identity(azuresim.TenantID, azuresim.ClientID, azuresim.FederatedToken)
	e.aks = must(aks.NewClientFactory(sub, e.credential, e.options(azuresim.APIVersion)))
	e.pools = e.aks.NewAgentPoolsClient()
	return e
}

func (e *env) options(apiVersion string) *arm.ClientOptions {
	return &arm.ClientOptions{DisableRPRegistration: true, ClientOptions: policy.ClientOptions{
		APIVersion: apiVersion,
		Transport:  e.server.Client(),
		Retry:      policy.RetryOptions{MaxRetries: -1},
		Cloud: cloud.Configuration{
			ActiveDirectoryAuthorityHost: e.server.URL,
			Services: map[cloud.ServiceName]cloud.ServiceConfiguration{
				cloud.ResourceManager: {Endpoint: e.server.URL, Audience: e.server.URL},
			},
		},
	}}
}

func (e *env) identity(tenant, client, token string) azcore.TokenCredential {
	file := filepath.Join(e.TempDir(), "token")
	if err := os.WriteFile(file, []byte(token), 0o600); err != nil {
		e.Fatal(err)
	}
	return must(azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
		ClientOptions: e.options("").ClientOptions, DisableInstanceDiscovery: true,
		TenantID: tenant, ClientID: client, TokenFilePath: file,
	}))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

// fails checks an SDK error's status and code, and that its text has each fragment.
func (e *env) fails(err error, status int, code string, fragments ...string) {
	e.Helper()
	var answer *azcore.ResponseError
	if !errors.As(err, &answer) {
		e.Fatalf("error = %v, want %d %s", err, status, code)
	}
	if answer.StatusCode != status || answer.ErrorCode != code {
		e.Fatalf("want %d %s, got %v", status, code, err)
	}
	for _, fragment := range fragments {
		if !strings.Contains(err.Error(), fragment) {
			e.Errorf("want %q in %v", fragment, err)
		}
	}
}

// inject takes a fault as the sandbox's command line does.
func (e *env) inject(line string) {
	e.Helper()
	if err := e.tryInject(line); err != nil {
		e.Fatal(err)
	}
}

func (e *env) tryInject(line string) error {
	words, args := strings.Fields(line), map[string]string{}
	for _, word := range words[1:] {
		key, value, _ := strings.Cut(word, "=")
		args[key] = value
	}
	return e.sim.Inject(words[0], args)
}

// sized returns a pool's properties as JSON: the size, then any other members.
func sized(size string, members ...string) string {
	return "{" + strings.Join(append([]string{`"vmSize":"` + size + `"`}, members...), ",") + "}"
}

type putPoller = runtime.Poller[aks.AgentPoolsClientCreateOrUpdateResponse]

// put sends properties through the SDK's own types.
func (e *env) put(name, properties string) (*putPoller, error) {
	var pool aks.AgentPool
	if err := json.Unmarshal([]byte(`{"properties":`+properties+`}`), &pool); err != nil {
		e.Fatal(err)
	}
	return e.pools.BeginCreateOrUpdate(e.Context(), rg, mc, name, pool, nil)
}

func (e *env) tryPut(name, properties string) error {
	_, err := e.put(name, properties)
	return err
}

// apply writes a pool and waits for the operation.
func (e *env) apply(name, properties string) *aks.ManagedClusterAgentPoolProfileProperties {
	e.Helper()
	poller, err := e.put(name, properties)
	if err == nil {
		err = finish(e, poller)
	}
	if err != nil {
		e.Fatal(err)
	}
	return e.get(name)
}

// finish lets an operation end, and returns its error.
func finish[T any](e *env, poller *runtime.Poller[T]) error {
	e.Helper()
	e.clock.Step(longEnough)
	if _, err := poller.Poll(e.Context()); err != nil || !poller.Done() { //nolint:bodyclose // The poller has closed it.
		e.Fatalf("the operation has not ended: %v", err)
	}
	_, err := poller.Result(e.Context())
	return err
}

func (e *env) get(name string) *aks.ManagedClusterAgentPoolProfileProperties {
	return must(e.pools.Get(e.Context(), rg, mc, name, nil)).Properties
}

func (e *env) tryGet(name string) error {
	_, err := e.pools.Get(e.Context(), rg, mc, name, nil)
	return err
}

func (e *env) remove(name string) (*runtime.Poller[aks.AgentPoolsClientDeleteResponse], error) {
	return e.pools.BeginDelete(e.Context(), rg, mc, name, nil)
}

func (e *env) tryRemove(name string) error {
	_, err := e.remove(name)
	return err
}

func (e *env) cluster() *aks.ManagedClusterProperties {
	return must(e.aks.NewManagedClustersClient().Get(e.Context(), rg, mc, nil)).Properties
}

func (e *env) machines(pool string) []*aks.Machine {
	return must(e.aks.NewMachinesClient().NewListPager(rg, mc, pool, nil).NextPage(e.Context())).Value
}

func (e *env) vms(pool string) []azuresim.VM {
	return slices.DeleteFunc(e.sim.VMs(), func(vm azuresim.VM) bool { return vm.Pool != pool })
}

func (e *env) vm(pool string) azuresim.VM {
	e.Helper()
	vms := e.vms(pool)
	if len(vms) != 1 {
		e.Fatalf("pool %s has %d VMs, want 1", pool, len(vms))
	}
	return vms[0]
}

type response struct {
	status int
	header http.Header
	body   []byte
}

// send makes a request that the SDK would not. Headers come in pairs, and may replace the bearer token.
func (e *env) send(method, target, body string, headers ...string) response {
	request := must(http.NewRequestWithContext(e.Context(), method, e.server.URL+strings.TrimPrefix(target, e.server.URL), strings.NewReader(body)))
	request.Header.Set("Authorization", "Bearer "+azuresim.AccessToken)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	answer := must(e.server.Client().Do(request)) //nolint:bodyclose // It is closed below.
	defer func() { _ = answer.Body.Close() }()
	return response{answer.StatusCode, answer.Header, must(io.ReadAll(answer.Body))}
}

func decode[T any](data []byte) T {
	var v T
	err := json.Unmarshal(data, &v)
	return must(v, err)
}

// recording returns the path of a recorded Azure response, or skips the test. The recordings are not in the repository.
func recording(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("JOINER_RECORDINGS")
	if dir == "" {
		t.Skip("set JOINER_RECORDINGS to the folder of recorded Azure responses")
	}
	return filepath.Join(dir, name)
}
