package view

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
)

// fakeAPI has one ledger and every other object that it is asked for, unless it is broken.
type fakeAPI struct {
	broken error
	reads  int
}

func (s *fakeAPI) Get(_ context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	s.reads++
	into.SetName(key.Name)
	return s.broken
}

func (s *fakeAPI) List(_ context.Context, into client.ObjectList, _ ...client.ListOption) error {
	s.reads++
	if ledgers, asked := into.(*berth.DiskLedgerList); asked {
		ledgers.Items = make([]berth.DiskLedger, 1)
	}
	return s.broken
}

func TestAFailedLiveReadEndsTheWholeReading(t *testing.T) {
	g, cache, live := NewWithT(t), &fakeAPI{}, &fakeAPI{broken: errors.New("no answer")}
	v := New(cache)
	v.cache, v.live = v, live
	in := v.Begin(t.Context())
	g.Expect(One[corev1.Node](in, "", "a")).NotTo(BeNil())
	g.Expect(in.Err()).To(Succeed())

	g.Expect(One[corev1.Node](in.Live(), "", "a")).To(BeNil())
	g.Expect(in.Fleet()).To(BeEmpty())
	in.Note(nil)
	g.Expect(in.Err()).To(MatchError(live.broken))
	g.Expect(cache.reads).To(Equal(1))
}

func TestAKeptFleetForgetsWhatAFailedReadingFound(t *testing.T) {
	g, cache := NewWithT(t), &fakeAPI{broken: errors.New("not synced")}
	var kept KeptFleet
	g.Expect(kept.Get(New(cache).Begin(t.Context()))).To(BeEmpty())
	cache.broken = nil
	g.Expect(kept.Get(New(cache).Begin(t.Context()))).To(HaveLen(1))
}
