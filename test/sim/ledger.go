package sim

import (
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berth "berth.dev/berth/api/v1alpha1"
	"berth.dev/berth/test/kit"
)

// EditLedger changes a node's ledger under the manager's account, since no other may.
func (w *World) EditLedger(n *Node, change func(*berth.DiskLedger)) {
	config := rest.CopyConfig(w.Cluster.Config)
	config.Impersonate = ManagerAccount()
	asManager := *w.Kit
	var err error
	asManager.Client, err = client.New(config, client.Options{Scheme: w.Client.Scheme(), Mapper: w.Client.RESTMapper()})
	w.Must(err)
	kit.Edit(&asManager, kit.Await[berth.DiskLedger](w.Kit, "/"+n.Name), change)
}
