package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/sandbox/libvirttest"
	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// labHost is a real libvirtd whose guests run and never boot. The test plays their kubelets; make test-vm has real ones.
type labHost struct {
	cluster
	*libvirttest.Daemon
	// cutOff means that neither the daemon nor its guests answer.
	cutOff bool
	// guests has each domain that was running when play last ran, with the time of its last heartbeat.
	guests map[string]time.Time
}

func (l *labHost) virsh(args ...string) (string, error) {
	return h.Run("virsh", append([]string{"--quiet", "--connect", l.URI()}, args...)...)
}

// class returns a NodeClass for the host, and creates what that needs.
func (l *labHost) class(namespace string) *v1alpha1.LibvirtNodeClass {
	image := filepath.Join(l.t.TempDir(), "image")
	lo.Must(h.Run("qemu-img", "create", "-f", "qcow2", image, "1G"))
	server := httptest.NewServer(http.FileServer(http.Dir(filepath.Dir(image))))
	l.t.Cleanup(server.Close)
	l.Create(&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "libvirt-tls"}, Data: l.TLSSecret()})
	ca, _ := lo.Must2(certutil.GenerateSelfSignedCertKey("cluster", nil, nil))
	l.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespacePublic, Name: "kube-root-ca.crt"}, Data: map[string]string{"ca.crt": string(ca)}})
	return &v1alpha1.LibvirtNodeClass{ObjectMeta: metav1.ObjectMeta{Name: "lab"}, Spec: v1alpha1.LibvirtNodeClassSpec{
		Hosts:   []v1alpha1.LibvirtHost{{Name: "rack-1", URI: l.TLSURI(), SecretName: "libvirt-tls"}},
		Image:   v1alpha1.LibvirtImage{URL: server.URL + "/image", SHA256: fmt.Sprintf("%x", sha256.Sum256(lo.Must(os.ReadFile(image))))},
		Network: v1alpha1.LibvirtNetwork{Bridge: l.Bridge(), CIDR: "10.0.4.0/24"},
		Shapes:  []v1alpha1.LibvirtShape{{Name: "small", CPUs: 2, Memory: resource.MustParse("2Gi"), Disk: resource.MustParse("4Gi")}},
		Join:    &v1alpha1.Join{Endpoint: "https://10.0.4.1:6443"},
	}}
}

// play registers a Node for each new guest, and sends the heartbeats that are due.
func (l *labHost) play() error {
	if l.cutOff {
		return nil
	}
	out, err := l.virsh("list", "--name")
	if err != nil {
		return err
	}
	running := strings.Fields(out)
	l.guests = lo.PickByKeys(l.guests, running)
	for _, name := range running {
		last, registered := l.guests[name]
		if !registered {
			err = l.register(name)
		} else if time.Since(last) < 10*time.Second {
			continue
		}
		if err != nil {
			return err
		}
		l.guests[name] = time.Now()
		if err := client.IgnoreNotFound(l.report(name, corev1.NodeReady, corev1.ConditionTrue)); err != nil {
			return err
		}
	}
	return nil
}

func (l *labHost) register(name string) error {
	out, err := l.virsh("dumpxml", name)
	if err != nil {
		return err
	}
	var domain struct {
		Mark string `xml:"metadata>machine"`
	}
	var mark struct {
		Labels map[string]string `json:"labels"`
		Taints []corev1.Taint    `json:"taints"`
	}
	lo.Must0(xml.Unmarshal([]byte(out), &domain))
	lo.Must0(json.Unmarshal([]byte(domain.Mark), &mark))
	room := corev1.ResourceList{
		"cpu": resource.MustParse("1900m"), "memory": resource.MustParse("1500Mi"), "ephemeral-storage": resource.MustParse("3Gi"), "pods": resource.MustParse("110"),
	}
	return l.Client.Create(l.t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: lo.Assign(mark.Labels, map[string]string{corev1.LabelHostname: name})},
		Spec:       corev1.NodeSpec{ProviderID: "libvirt:///" + name, Taints: mark.Taints},
		Status:     corev1.NodeStatus{Capacity: room, Allocatable: room},
	})
}

func (l *labHost) report(node string, conditionType corev1.NodeConditionType, status corev1.ConditionStatus) error {
	patch := fmt.Sprintf(`{"status":{"conditions":[{"type":%q,"status":%q,"lastHeartbeatTime":%q}]}}`, conditionType, status, time.Now().UTC().Format(time.RFC3339))
	return l.Client.Status().Patch(l.t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}, client.RawPatch("application/strategic-merge-patch+json", []byte(patch)))
}

// has checks that there are n guests, each with its two volumes and a ready claim, and that no token is left.
func (l *labHost) has(n int) func() error {
	return func() error {
		var tokens corev1.SecretList
		if err := l.Client.List(l.t.Context(), &tokens, client.HasLabels{v1alpha1.LabelNodeClaimUID}); err != nil {
			return err
		}
		volumes, ready := 0, 0
		for _, file := range lo.Must(os.ReadDir(l.PoolPath())) {
			volumes += lo.Ternary(strings.HasPrefix(file.Name(), "joiner-image-"), 0, 1)
		}
		claims := l.Claims(client.HasLabels{v1alpha1.LabelReservation})
		for _, claim := range claims {
			ready += lo.Ternary(claim.DeletionTimestamp == nil && claim.StatusConditions().Root().IsTrue(), 1, 0)
		}
		return h.Expect(len(l.guests) == n && volumes == 2*n && len(claims) == n && ready == n && len(tokens.Items) == 0,
			"%d guests, %d volumes, %d claims of which %d are ready, and %d tokens; want %d machines", len(l.guests), volumes, len(claims), ready, len(tokens.Items), n)
	}
}
