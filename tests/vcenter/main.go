// Command vcenter is a simulated vCenter for Volwarden's sandbox, and the client of its control API.
// See README.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Getenv(controlVariable), os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "vcenter:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, controlURL string, out io.Writer) error {
	switch {
	case len(args) == 0 || slices.Contains([]string{"help", "-h", "-help", "--help"}, args[0]):
		return printHelp(out)
	case args[0] == "serve":
		return serve(ctx, args[1:], out)
	}
	return runCommand(ctx, args, controlURL, out)
}

// parseFlags prints a command's flags when asked to, and returns any other complaint as an error.
func parseFlags(flags *flag.FlagSet, args []string, usage string, out io.Writer) error {
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(out, "usage: vcenter", usage)
		flags.SetOutput(out)
		flags.PrintDefaults()
	}
	return err
}
