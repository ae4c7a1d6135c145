package policy

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed builtin/*.yaml
var builtin embed.FS

// Names lists the built-in policies.
func Names() []string {
	files, _ := builtin.ReadDir("builtin")
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = strings.TrimSuffix(file.Name(), ".yaml")
	}
	return names
}

// Source returns the YAML file of a built-in policy, comments included.
func Source(name string) ([]byte, error) {
	source, err := builtin.ReadFile("builtin/" + name + ".yaml")
	if err != nil {
		return nil, fmt.Errorf("%q is not a built-in policy; they are %s", name, strings.Join(Names(), ", "))
	}
	return source, nil
}
