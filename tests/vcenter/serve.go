package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"

	"github.com/vmware/govmomi/vim25/soap"

	"volwarden.io/vcenter/control"
	"volwarden.io/vcenter/model"
	"volwarden.io/vcenter/service"
	"volwarden.io/vcenter/sim"
)

const serveUsage = "serve --dir DIR [--profile 9.2|9.1|8.0] [--listen 127.0.0.1:0] [--password TEXT] [--images DIR]"

type options struct {
	dir      string
	profile  string
	listen   string
	password string
	images   string
}

// endpoints is the content of vcenter.json.
type endpoints struct {
	Host             string `json:"host"`
	Port             int    `json:"port"`
	User             string `json:"user"`
	Password         string `json:"password"`
	Datacenter       string `json:"datacenter"`
	Profile          string `json:"profile"`
	ThumbprintSHA1   string `json:"thumbprintSha1"`
	ThumbprintSHA256 string `json:"thumbprintSha256"`
	CAFile           string `json:"caFile"`
	Control          string `json:"control"`
}

func serve(ctx context.Context, args []string, out io.Writer) error {
	var chosen options
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	flags.StringVar(&chosen.dir, "dir", "", "where to write vcenter.json and ca.pem")
	flags.StringVar(&chosen.profile, "profile", "9.2", "the vCenter release to play: 9.2, 9.1 or 8.0")
	flags.StringVar(&chosen.listen, "listen", "127.0.0.1:0", "the loopback address of the SOAP endpoints")
	flags.StringVar(&chosen.password, "password", "", "the user's password (default random)")
	flags.StringVar(&chosen.images, "images", "", "a folder with the disks' bytes, on a file system that has reflinks")
	if err := parseFlags(flags, args, serveUsage, out); err != nil {
		return err
	}
	if chosen.dir == "" || flags.NArg() > 0 {
		return errors.New("usage: vcenter " + serveUsage)
	}
	if chosen.password == "" {
		chosen.password = rand.Text()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	ready, err := start(ctx, chosen, stop)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "vCenter %s is at https://%s; export %s=%s\n",
		ready.Profile, net.JoinHostPort(ready.Host, fmt.Sprint(ready.Port)), controlVariable, ready.Control)
	<-ctx.Done()
	if failure := (*net.OpError)(nil); errors.As(context.Cause(ctx), &failure) {
		return failure
	}
	return nil
}

// start serves until ctx ends, and calls fail if a listener breaks before that.
func start(ctx context.Context, chosen options, fail func(error)) (endpoints, error) {
	profile, err := model.ProfileNamed(chosen.profile)
	if err != nil {
		return endpoints{}, err
	}
	address, err := loopback(chosen.listen)
	if err != nil {
		return endpoints{}, err
	}
	dir, err := filepath.Abs(chosen.dir)
	if err != nil {
		return endpoints{}, err
	}
	certificate, caPEM, err := newCertificate(address.Addr())
	if err != nil {
		return endpoints{}, fmt.Errorf("making a certificate: %w", err)
	}
	state := sim.New(profile, chosen.password)
	state.World.Images = model.Images{Dir: chosen.images, Copy: model.Reflink}
	soapAt, err := listen(ctx, address, &tls.Config{Certificates: []tls.Certificate{certificate}}, service.New(state), fail)
	if err != nil {
		return endpoints{}, err
	}
	controlAt, err := listen(ctx, netip.AddrPortFrom(address.Addr(), 0), nil, control.New(state), fail)
	if err != nil {
		return endpoints{}, err
	}
	ready := endpoints{
		Host: address.Addr().String(), Port: soapAt.Port, User: sim.User, Password: chosen.password,
		Datacenter: model.Datacenter, Profile: profile.Name, CAFile: filepath.Join(dir, "ca.pem"),
		ThumbprintSHA1: soap.ThumbprintSHA1(certificate.Leaf), ThumbprintSHA256: soap.ThumbprintSHA256(certificate.Leaf),
		Control: "http://" + controlAt.String(),
	}
	return ready, announce(dir, ready, caPEM)
}

// loopback parses an address, refusing any that another machine could reach: the control API has no authentication.
func loopback(text string) (netip.AddrPort, error) {
	address, err := netip.ParseAddrPort(text)
	if err != nil || !address.Addr().IsLoopback() {
		return address, fmt.Errorf("--listen %q is not a loopback IP address and port, such as 127.0.0.1:0", text)
	}
	return address, nil
}

// listen serves HTTP/1.1 alone, as vCenter does, so that cutting a connection loses exactly one reply.
func listen(ctx context.Context, at netip.AddrPort, secure *tls.Config, handler http.Handler, fail func(error)) (*net.TCPAddr, error) {
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return nil, err
	}
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	server := &http.Server{Handler: handler, ErrorLog: log.New(os.Stderr, "vcenter: ", log.LstdFlags)}
	context.AfterFunc(ctx, func() { server.Close() })
	go func() { fail(server.Serve(listener)) }()
	return listener.Addr().(*net.TCPAddr), nil
}

// announce writes vcenter.json last and by a rename, so that whoever finds it finds everything ready.
func announce(dir string, ready endpoints, caPEM []byte) error {
	content, err := json.MarshalIndent(ready, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(ready.CAFile, caPEM, 0o600); err != nil {
		return err
	}
	file := filepath.Join(dir, "vcenter.json")
	if err := os.WriteFile(file+".new", append(content, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}
