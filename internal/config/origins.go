package config

import (
	"errors"
	"fmt"
	"strings"

	"github.com/wsbroker/wsbroker/internal/policy"
)

// origins remembers who last set each path: a line of a file, or a flag.
type origins map[string]origin

type origin struct {
	source string
	line   int
}

func (o origins) note(path, source string, line int) {
	o[path] = origin{source, line}
}

// describe puts before a problem the origin of its setting, or of the nearest one that encloses it.
func (o origins) describe(problem policy.Problem) string {
	text := problem.Path + ": " + problem.Cause
	for path := problem.Path; path != ""; path = path[:max(strings.LastIndexByte(path, '.'), 0)] {
		if from, ok := o[path]; ok && from.line == 0 {
			return from.source + ": " + problem.Cause
		} else if ok {
			return fmt.Sprintf("%s:%d: %s", from.source, from.line, text)
		}
	}
	return text
}

// refuse turns problems into one error, a line each.
func (o origins) refuse(problems policy.Problems) error {
	const most = 10
	var errs []error
	for _, problem := range problems[:min(len(problems), most)] {
		errs = append(errs, errors.New(o.describe(problem)))
	}
	if len(problems) > most {
		errs = append(errs, fmt.Errorf("and %d more", len(problems)-most))
	}
	return errors.Join(errs...)
}
