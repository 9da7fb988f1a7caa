package main

import (
	"encoding/hex"
	"log"
	"os"
	"reflect"
	"strings"
	"time"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/ext"
)

// An activation of its own spares cel-go a map for each record.
type variables struct{ value anyOrder }

func (it *variables) ResolveName(name string) (any, bool) { return it.value, name == "value" }
func (it *variables) Parent() cel.Activation              { return nil }

// Returns a step that decodes each value of the file, and requires the expression to be true of it.
func evaluator(format string, decode decoder, expression, file string) func(time.Time) int {
	var values [][]byte
	for line := range strings.FieldsSeq(string(must(os.ReadFile(file)))) {
		values = append(values, must(hex.DecodeString(line)))
	}
	known, name := ext.NativeTypes(reflect.TypeFor[plainOrder](), ext.ParseStructTag("json")), "main.plainOrder"
	if format == "protobuf" {
		known, name = cel.Types(new(Order)), "Order"
	}
	environment := must(cel.NewEnv(known, cel.Variable("value", cel.ObjectType(name))))
	checked, issues := environment.Compile(expression)
	check(issues.Err())
	program, input := must(environment.Program(checked, cel.EvalOptions(cel.OptOptimize))), new(variables)
	step := func(time.Time) int {
		for _, value := range values {
			input.value = decode(value)
			if verdict, _, err := program.Eval(input); verdict != types.True {
				log.Fatalf("the expression gave %v: %v", verdict, err)
			}
		}
		return len(values)
	}
	// This fetches the schema and fills the decoder's caches.
	step(time.Time{})
	return step
}
