// Package store keeps caches in a ConfigMap, so that they outlive the controller. It may import backend.
package store

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Name is the ConfigMap's name. The chart lets the controller read and update no other ConfigMap of its namespace.
const Name = "joiner-catalog"

// maxValue bounds what a value may unpack to. A megabyte of gzip can hold a gigabyte.
const maxValue = 128 << 20

// ConfigMap implements backend.Store. Each value is stored compressed, under its key plus ".gz".
type ConfigMap struct {
	api corev1client.ConfigMapInterface
}

// New returns a store in the namespace of api.
func New(api corev1client.ConfigMapInterface) *ConfigMap {
	return &ConfigMap{api: api}
}

// Load returns nil for a key that was never saved.
func (s *ConfigMap) Load(ctx context.Context, key string) ([]byte, error) {
	cm, err := s.api.Get(ctx, Name, metav1.GetOptions{})
	if err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return Unpack(cm, key)
}

// Unpack returns one value of the ConfigMap, or nil for a key that was never saved.
func Unpack(cm *corev1.ConfigMap, key string) ([]byte, error) {
	packed, ok := cm.BinaryData[key+".gz"]
	if !ok {
		return nil, nil
	}
	var value []byte
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err == nil {
		value, err = io.ReadAll(io.LimitReader(r, maxValue+1))
	}
	if len(value) > maxValue {
		err = fmt.Errorf("it is larger than %d MiB", maxValue>>20)
	}
	if err != nil {
		return nil, fmt.Errorf("unpacking %s of ConfigMap %s, %w", key, Name, err)
	}
	return value, nil
}

// Pack compresses a value for the ConfigMap.
func Pack(value []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	// Writes to a buffer cannot fail.
	_, _ = w.Write(value)
	_ = w.Close()
	return packed.Bytes()
}

// Save writes only if the value has changed.
func (s *ConfigMap) Save(ctx context.Context, key string, value []byte) error {
	packed := Pack(value)
	// All keys share the ConfigMap, so another Save may come between the read and the write.
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return retry.OnError(retry.DefaultRetry, raced, func() error { return s.put(ctx, key+".gz", packed) })
}

func (s *ConfigMap) put(ctx context.Context, key string, packed []byte) error {
	data := map[string][]byte{key: packed}
	cm, err := s.api.Get(ctx, Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, err = s.api.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: Name}, BinaryData: data}, metav1.CreateOptions{})
	case err == nil && !bytes.Equal(cm.BinaryData[key], packed):
		cm.BinaryData = lo.Assign(cm.BinaryData, data)
		_, err = s.api.Update(ctx, cm, metav1.UpdateOptions{})
	}
	return err
}
