package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"volwarden.io/vcenter/control"
)

// controlVariable is the environment variable that holds the control API's URL.
const controlVariable = "VCENTER_CONTROL"

// command is a route of the control API as the command line spells it.
type command struct {
	control.Route
}

func printHelp(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "A simulated vCenter for Volwarden's sandbox.\n\n  vcenter %s\n\n", serveUsage)
	fmt.Fprintf(table, "The other commands act on the simulator at $%s, and print JSON. Each has --help.\n\n", controlVariable)
	for _, route := range control.Routes() {
		fmt.Fprintf(table, "  %s\t%s\n", command{route}.usage(), route.Help)
	}
	return table.Flush()
}

func runCommand(ctx context.Context, args []string, controlURL string, out io.Writer) error {
	chosen, args, err := findCommand(args)
	if err != nil {
		return err
	}
	request, err := chosen.parse(args, out)
	if err != nil {
		return err
	}
	if controlURL == "" {
		return fmt.Errorf("%s is not set: source the sandbox's env file, or take \"control\" from vcenter.json", controlVariable)
	}
	var reply json.RawMessage
	if err := post(ctx, controlURL+"/"+chosen.Path, request, &reply); err != nil {
		return err
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(reply)
}

// findCommand takes a route's words off the arguments, preferring `sessions expire` to `sessions`.
func findCommand(args []string) (command, []string, error) {
	routes := control.Routes()
	for words := min(2, len(args)); words > 0; words-- {
		path := strings.Join(args[:words], "/")
		if i := slices.IndexFunc(routes, func(route control.Route) bool { return route.Path == path }); i >= 0 {
			return command{routes[i]}, args[words:], nil
		}
	}
	return command{}, nil, fmt.Errorf("there is no command %q: see vcenter --help", strings.Join(args[:min(2, len(args))], " "))
}

func (c command) positional() []control.Field {
	return slices.DeleteFunc(slices.Clone(c.Fields), func(field control.Field) bool { return !field.Required })
}

func (c command) usage() string {
	words := strings.Split(c.Path, "/")
	for _, field := range c.positional() {
		words = append(words, strings.ToUpper(kebab(field.Name)))
	}
	return strings.Join(words, " ")
}

// parse turns arguments, with flags before, between or after them, into the route's request.
func (c command) parse(args []string, out io.Writer) (map[string]any, error) {
	request := map[string]any{}
	set := func(field control.Field) func(string) error {
		return func(text string) (err error) {
			request[field.Name], err = parseValue(field, text)
			return err
		}
	}
	flags := flag.NewFlagSet(c.Path, flag.ContinueOnError)
	for _, field := range c.Fields {
		switch {
		case field.Required:
		case field.Kind == reflect.Bool:
			flags.BoolFunc(kebab(field.Name), "true, or =false", set(field))
		default:
			flags.Func(kebab(field.Name), "`"+valueName(field)+"`", set(field))
		}
	}
	for wanted := c.positional(); ; wanted, args = wanted[1:], flags.Args()[1:] {
		if err := parseFlags(flags, args, c.usage()+"\n\n"+c.Help+"\n", out); err != nil {
			return nil, err
		}
		if flags.NArg() == 0 && len(wanted) == 0 {
			return request, nil
		}
		if flags.NArg() == 0 || len(wanted) == 0 {
			return nil, errors.New("usage: vcenter " + c.usage())
		}
		if err := set(wanted[0])(flags.Arg(0)); err != nil {
			return nil, err
		}
	}
}

func parseValue(field control.Field, text string) (any, error) {
	if field.Kind == reflect.String {
		return text, nil
	}
	if !json.Valid([]byte(text)) {
		return nil, fmt.Errorf("%s takes %s, not %q", kebab(field.Name), valueName(field), text)
	}
	return json.RawMessage(text), nil
}

func valueName(field control.Field) string {
	switch field.Kind {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice, reflect.Struct:
		return "JSON"
	}
	return "number"
}

var capital = regexp.MustCompile("[A-Z]")

func kebab(name string) string {
	return strings.ToLower(capital.ReplaceAllString(name, "-$0"))
}

// post calls the control API.
func post(ctx context.Context, url string, request, reply any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(call)
	if err != nil {
		return fmt.Errorf("the simulator does not answer; is its sandbox running? %w", err)
	}
	defer response.Body.Close()
	decoder := json.NewDecoder(response.Body)
	if response.StatusCode == http.StatusOK {
		return decoder.Decode(reply)
	}
	var failure control.Failure
	if err := decoder.Decode(&failure); err != nil {
		return fmt.Errorf("%s answered %s, so it is not the simulator's control API", url, response.Status)
	}
	return fmt.Errorf("%s (%s)", failure.Error, failure.Fault)
}
