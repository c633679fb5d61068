package backend

import (
	"encoding/json"
	"strings"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// Cause says why no machine can be launched, and what to do about it. Code reads its fields, and only users read its text.
type Cause struct {
	// Reason is in CamelCase, and becomes the reason of conditions and events.
	Reason string
	Detail string
	Remedy string
	// Reply is the platform's own error, which may be long.
	Reply string
	// Until is when Joiner tries again, if it is waiting for a set time.
	Until time.Time
	// Temporary means that the cause is a shortage or a pause, and does not lie in what was asked for.
	Temporary bool
}

const nextTry = "; next try after "

// Error returns "Detail; Remedy (Reply); next try after Until", without the parts that are empty.
// Claims and the snapshot store this text, so its form must not change.
func (c Cause) Error() string {
	if c.Until.IsZero() {
		return c.Untimed()
	}
	return c.Untimed() + nextTry + c.Until.UTC().Format(time.RFC3339)
}

// Untimed is Error without Until, for output that shows the time in a field of its own.
func (c Cause) Untimed() string {
	text := c.Detail
	if c.Remedy != "" {
		text += "; " + c.Remedy
	}
	if c.Reply != "" {
		text += " (" + c.Reply + ")"
	}
	return text
}

// parseCause reads back the text of Cause.Error. It moves the time of the next try to Until, and leaves the rest in Detail.
func parseCause(reason, text string) Cause {
	if i := strings.LastIndex(text, nextTry); i >= 0 {
		if until, err := time.Parse(time.RFC3339, text[i+len(nextTry):]); err == nil {
			return Cause{Reason: reason, Detail: text[:i], Until: until}
		}
	}
	return Cause{Reason: reason, Detail: text}
}

// storedCause is a Cause in the snapshot.
type storedCause struct {
	Reason    string `json:"Reason"`
	Text      string `json:"Message"`
	Temporary bool   `json:"Passing"`
}

// MarshalJSON implements json.Marshaler.
func (c Cause) MarshalJSON() ([]byte, error) {
	return json.Marshal(storedCause{c.Reason, c.Error(), c.Temporary})
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Cause) UnmarshalJSON(data []byte) error {
	var stored storedCause
	err := json.Unmarshal(data, &stored)
	*c = parseCause(stored.Reason, stored.Text)
	c.Temporary = stored.Temporary
	return err
}

// SetLaunchFailure records that a claim's launch was given up. It uses an annotation, because core's patches can erase a condition.
func SetLaunchFailure(claim metav1.Object, cause *Cause) {
	claim.SetAnnotations(lo.Assign(claim.GetAnnotations(), map[string]string{v1alpha1.AnnotationLaunchFailure: cause.Reason + ": " + cause.Error()}))
}

// LaunchFailure returns the Cause that SetLaunchFailure recorded, or nil. Temporary is not recorded. The text is split at its first semicolon, so if
// Detail contained a semicolon, the end of Detail comes back in Remedy.
func LaunchFailure(claim metav1.Object) *Cause {
	reason, text, ok := strings.Cut(claim.GetAnnotations()[v1alpha1.AnnotationLaunchFailure], ": ")
	if !ok {
		return nil
	}
	c := parseCause(reason, text)
	c.Detail, c.Remedy, _ = strings.Cut(c.Detail, "; ")
	if remedy, reply, _ := strings.Cut(c.Remedy, " ("); strings.HasSuffix(reply, ")") {
		c.Remedy, c.Reply = remedy, strings.TrimSuffix(reply, ")")
	}
	return &c
}
