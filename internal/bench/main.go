// Command bench measures the built server's CPU time per call, beside a bare reverse proxy in the
// same run. Everything is on loopback, and the server has its default settings. It needs Linux.
// docs/performance.md describes the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/deeplinq/deeplinq/internal/serverproc"
)

type options struct {
	rounds   int
	duration time.Duration
	only     string
	protocol string
	sse      bool
}

func main() {
	var o options
	flag.IntVar(&o.rounds, "rounds", 5, "runs of each case, interleaved with the baseline's")
	flag.DurationVar(&o.duration, "duration", 2*time.Second, "length of each run")
	flag.StringVar(&o.only, "only", "", "run only the cases whose name contains this")
	flag.StringVar(&o.protocol, "protocol", "2025-06-18", "the MCP revision of the clients and the upstream")
	flag.BoolVar(&o.sse, "sse", false, "have the upstream answer with event streams")
	proxyTo := flag.String(baselineFlag, "", "(internal) be the baseline, in front of this URL")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if *proxyTo != "" {
		err = serveBaseline(*proxyTo)
	} else {
		err = run(ctx, o)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) (err error) {
	if o.rounds < 1 || o.duration < 100*time.Millisecond {
		return errors.New("a run needs at least 1 round of 100ms")
	}
	dir, err := os.MkdirTemp("", "deeplinq-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary, err := serverproc.Build(dir)
	if err != nil {
		return err
	}
	upstream := startUpstream(o)
	defer upstream.Close()
	baseline, err := startBaseline(upstream.URL)
	if err != nil {
		return err
	}
	defer baseline.stop()
	server, err := serverproc.Start(binary, dir, []string{"DEEPLINQ_ADMIN_EMAIL=" + adminEmail, "DEEPLINQ_ADMIN_PASSWORD=" + adminPassword},
		"--allow-egress", upstream.Listener.Addr().String())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop(os.Interrupt)) }()
	tokens, err := setUp(ctx, server.API, upstream.URL)
	if err != nil {
		return err
	}

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "case\tclients\tbaseline µs\tDeeplinq µs\tratio\tbaseline calls/s\tDeeplinq calls/s\t")
	for _, c := range cases(tokens, upstream.URL) {
		if !strings.Contains(c.name, o.only) {
			continue
		}
		targets := [2]target{{url: baseline.url, pid: baseline.pid}, {url: server.Gateway + "/mcp", pid: server.Pid, gateway: true}}
		if c.proxyTo != "" {
			targets[1] = target{url: server.Gateway + "/proxy/", pid: server.Pid}
		}
		row, err := compare(ctx, o, c, targets)
		if err != nil {
			return fmt.Errorf("%s: %w", c.name, err)
		}
		fmt.Fprintln(table, row)
	}
	peak, err := peakMemory(server.Pid)
	fmt.Fprintf(table, "\nMedians of %d runs of %s, in CPU time per call. The server's peak resident memory was %s.\n", o.rounds, o.duration, peak)
	return errors.Join(err, table.Flush())
}

// compare alternates between the baseline and the gateway, so that both meet the same noise.
func compare(ctx context.Context, o options, c benchCase, targets [2]target) (row string, err error) {
	var micros, rates [2][]float64
	var ratios []float64
	for round := -1; round < o.rounds; round++ {
		var cost [2]float64
		for i, t := range targets {
			duration := o.duration
			if round < 0 {
				duration /= 4 // to warm up
			}
			calls, cpu, err := load(ctx, t, c, o.protocol, duration)
			if err != nil {
				return "", err
			}
			if cost[i] = float64(cpu.Microseconds()) / float64(calls); round >= 0 {
				micros[i], rates[i] = append(micros[i], cost[i]), append(rates[i], float64(calls)/duration.Seconds())
			}
		}
		if round >= 0 {
			ratios = append(ratios, cost[1]/cost[0])
		}
	}
	return fmt.Sprintf("%s\t%d\t%.0f\t%.0f\t%.2f×\t%.0f\t%.0f\t", c.name, c.clients, median(micros[0]), median(micros[1]), median(ratios), median(rates[0]), median(rates[1])), nil
}

func median(values []float64) float64 {
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}
