package azuresim

import (
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
)

// operation is a long-running operation, as a poll returns it.
type operation struct {
	Name string `json:"name"`
	// Status is free text until the operation ends.
	Status    string       `json:"status"`
	StartTime time.Time    `json:"startTime"`
	EndTime   time.Time    `json:"endTime,omitzero"`
	Error     *errorDetail `json:"error,omitempty"`
}

func newGUID() string { return string(uuid.NewUUID()) }

func (s *Sim) newOperation() *operation {
	op := &operation{Name: newGUID(), Status: "InProgress", StartTime: s.now.UTC()}
	s.operations[op.Name] = op
	return op
}

func (op *operation) finish(now time.Time, cause *errorDetail) {
	op.Status, op.EndTime, op.Error = stateSucceeded, now.UTC(), cause
	if cause != nil {
		op.Status = stateFailed
	}
}

// pollURL returns an operation's URL. As in AKS, it has an older api-version and signature parameters; the signature is not checked.
func (s *Sim) pollURL(r *request, collection string, op *operation) string {
	return fmt.Sprintf("%s/subscriptions/%s/providers/Microsoft.ContainerService/locations/%s/%s/%s?api-version=2025-03-01&t=%d&c=c&s=s&h=h",
		r.origin(), SubscriptionID, s.Region(), collection, op.Name, op.StartTime.Unix())
}

// accepted returns the 202 reply to a delete, with the URLs to poll.
func (s *Sim) accepted(r *request, op *operation) *reply {
	return emptyReply(http.StatusAccepted).
		with("Azure-AsyncOperation", s.pollURL(r, "operations", op)).
		with("Location", s.pollURL(r, "operationresults", op))
}

func operationNotFound(r *request) *reply {
	return aksError(http.StatusNotFound, "NotFound", "The operation %s was not found.", r.PathValue("operation"))
}

// getOperation answers a poll. The status is 200 even if the operation failed; the error is in the body.
func (s *Sim) getOperation(r *request) *reply {
	if op := s.operations[r.PathValue("operation")]; op != nil {
		return jsonReply(http.StatusOK, op)
	}
	return operationNotFound(r)
}

func (s *Sim) getOperationResult(r *request) *reply {
	switch op := s.operations[r.PathValue("operation")]; {
	case op == nil:
		return operationNotFound(r)
	case op.Error != nil:
		return aksError(http.StatusBadRequest, op.Error.Code, "%s", op.Error.Message)
	case op.EndTime.IsZero():
		return emptyReply(http.StatusAccepted).with("Location", s.pollURL(r, "operationresults", op))
	default:
		return emptyReply(http.StatusNoContent).with("Location", s.pollURL(r, "operationresults", op))
	}
}
