package write

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Labelling is a client that adds labels to all that it creates. An object's own labels win.
type Labelling struct {
	client.Client
	Labels map[string]string
}

// Create implements client.Writer.
func (c Labelling) Create(ctx context.Context, object client.Object, opts ...client.CreateOption) error {
	object.SetLabels(labels.Merge(c.Labels, object.GetLabels()))
	return c.Client.Create(ctx, object, opts...)
}
