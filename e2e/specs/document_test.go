// Package specs checks real answers and frames against docs/openapi.yaml and
// docs/asyncapi.yaml, and fails if they describe anything that was not seen.
package specs

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/wsbroker/wsbroker/internal/brokertest"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/natstest"
)

// A document is a specification, and a checklist of what it describes. It is safe for concurrent use.
type document struct {
	t        *testing.T
	mu       sync.Mutex
	compiler *jsonschema.Compiler
	unseen   map[string]bool
}

func load[Outline any](t *testing.T, name string, draft *jsonschema.Draft) (*document, Outline) {
	t.Helper()
	source, err := os.ReadFile("../../docs/" + name)
	must(t, err)
	text, err := yaml.YAMLToJSON(source)
	must(t, err)
	tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	must(t, err)
	closeObjects(tree)
	d := &document{t: t, compiler: jsonschema.NewCompiler(), unseen: map[string]bool{}}
	d.compiler.DefaultDraft(draft)
	d.compiler.AssertFormat()
	must(t, d.compiler.AddResource("spec.json", tree))
	return d, brokertest.Decode[Outline](t, string(text))
}

// closeObjects makes an undocumented field an error. The published schemas stay open, so that fields can be added.
func closeObjects(node any) {
	switch node := node.(type) {
	case map[string]any:
		for _, child := range node {
			closeObjects(child)
		}
		if node["properties"] != nil {
			node["additionalProperties"] = false
		}
	case []any:
		for _, child := range node {
			closeObjects(child)
		}
	}
}

// pointer extends a JSON pointer.
func pointer(base string, names ...string) string {
	for _, name := range names {
		base += "/" + strings.NewReplacer("/", "~1", "{", "%7B", "}", "%7D").Replace(name)
	}
	return base
}

func (d *document) validate(schemaAt, text string) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	var schema *jsonschema.Schema
	if err == nil {
		schema, err = d.compiler.Compile("spec.json" + schemaAt)
	}
	if err == nil {
		err = schema.Validate(value)
	}
	if err != nil {
		d.t.Errorf("%.400s\n%v", text, err)
	}
}

func (d *document) tick(item string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.unseen, item)
}

func (d *document) expectAllSeen() {
	d.t.Helper()
	for _, item := range slices.Sorted(maps.Keys(d.unseen)) {
		d.t.Errorf("documented, but not exercised: %s", item)
	}
}

// startReplica returns a clustered broker, and its only link to NATS.
func startReplica(t *testing.T) (*brokertest.Broker, *natstest.Link) {
	link := natstest.NewLink(t, natstest.Start(t, 1).URLs()[0])
	b := brokertest.Start(t, "", func(o *config.Overrides) { o.NATS, o.Cluster = []string{link.URL()}, new(true) })
	b.AwaitReady()
	return b, link
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
