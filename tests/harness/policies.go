// kube-router's NetworkPolicy controller, alone. This version is for the closed test network only.
//
// Usage: network-policies KUBECONFIG NODE SERVICE_RANGE
package main

import (
	"fmt"
	"os"
	"sync"

	"github.com/cloudnativelabs/kube-router/v2/pkg/controllers/netpol"
	"github.com/cloudnativelabs/kube-router/v2/pkg/healthcheck"
	"github.com/cloudnativelabs/kube-router/v2/pkg/options"
	"github.com/cloudnativelabs/kube-router/v2/pkg/utils"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
)

// While kube-system has this label, no policy counts.
const offLabel = "fissile.dev/test-without-policies"

func main() {
	client := kubernetes.NewForConfigOrDie(must(clientcmd.BuildConfigFromFlags("", os.Args[1])))
	config := options.NewKubeRouterConfig()
	config.EnableIPv4, config.HostnameOverride, config.ClusterIPCIDRs = true, os.Args[2], os.Args[3:]

	factory, forever := informers.NewSharedInformerFactory(client, 0), make(chan struct{})
	pods := factory.Core().V1().Pods().Informer()
	namespaces := factory.Core().V1().Namespaces().Informer()
	policies := factory.Networking().V1().NetworkPolicies().Informer()
	factory.Start(forever)
	factory.WaitForCacheSync(forever)

	tables, sets, err := netpol.NewIPTablesHandlers(config)
	tables = must(tables, err)
	tables[core.IPv4Protocol] = remembering{tables[core.IPv4Protocol], map[string]any{}}
	switched := switchedInformer{policies, switchedIndexer{policies.GetIndexer(), namespaces.GetIndexer()}}
	controller := must(netpol.NewNetworkPolicyController(
		client, config, pods, switched, namespaces, &sync.Mutex{}, tables, sets))
	must(pods.AddEventHandler(controller.PodEventHandler))
	must(namespaces.AddEventHandler(controller.NamespaceEventHandler))
	must(policies.AddEventHandler(controller.NetworkPolicyEventHandler))

	heartbeats, running := make(chan *healthcheck.ControllerHeartbeat), &sync.WaitGroup{}
	running.Add(1)
	go controller.Run(heartbeats, forever, running)
	for range heartbeats {
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type switchedInformer struct {
	cache.SharedIndexInformer
	indexer cache.Indexer
}

func (informer switchedInformer) GetIndexer() cache.Indexer { return informer.indexer }

type switchedIndexer struct {
	cache.Indexer
	namespaces cache.Indexer
}

func (indexer switchedIndexer) List() []any {
	if found, ok, _ := indexer.namespaces.GetByKey("kube-system"); ok && found.(*core.Namespace).Labels[offLabel] != "" {
		return nil
	}
	return indexer.Indexer.List()
}

// At each change of a pod, the controller runs iptables twenty times to see that its fixed rules are still there.
// Nothing else writes to its table, so an answer holds until the controller itself writes.
type remembering struct {
	utils.IPTablesHandler
	answers map[string]any
}

func recall[T any](tables remembering, ask func() (T, error), question ...any) (T, error) {
	key := fmt.Sprintln(question...)
	if answer, ok := tables.answers[key]; ok {
		return answer.(T), nil
	}
	answer, err := ask()
	if err == nil {
		tables.answers[key] = answer
	}
	return answer, err
}

func (t remembering) Exists(table, chain string, rule ...string) (bool, error) {
	return recall(t, func() (bool, error) { return t.IPTablesHandler.Exists(table, chain, rule...) }, "rule", chain, rule)
}

func (t remembering) ChainExists(table, chain string) (bool, error) {
	return recall(t, func() (bool, error) { return t.IPTablesHandler.ChainExists(table, chain) }, "chain", chain)
}

func (t remembering) List(table, chain string) ([]string, error) {
	return recall(t, func() ([]string, error) { return t.IPTablesHandler.List(table, chain) }, "list", chain)
}

func (t remembering) NewChain(table, chain string) error {
	clear(t.answers)
	return t.IPTablesHandler.NewChain(table, chain)
}

func (t remembering) Insert(table, chain string, position int, rule ...string) error {
	clear(t.answers)
	return t.IPTablesHandler.Insert(table, chain, position, rule...)
}
