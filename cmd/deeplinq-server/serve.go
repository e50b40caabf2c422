package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/deeplinq/deeplinq"
)

const (
	// drainTime is how long calls in flight may finish after a signal. Then they are cancelled,
	// and have recordTime to be recorded as such.
	drainTime  = 20 * time.Second
	recordTime = 5 * time.Second
)

type serveCommand struct{}

func (serveCommand) Run(ctx context.Context, s *settings, logger *slog.Logger) (err error) {
	cfg, err := s.engineConfig(logger)
	if err != nil {
		return err
	}
	// Listening comes first, so that a port in use leaves no admin whose password nobody saw.
	control, err := net.Listen("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer control.Close()
	gateway, err := net.Listen("tcp", s.GatewayListen)
	if err != nil {
		return fmt.Errorf("--gateway-listen: %w", err)
	}
	defer gateway.Close()
	cfg.PublicURL, cfg.GatewayURL = cmp.Or(cfg.PublicURL, urlOf(control)), cmp.Or(cfg.GatewayURL, urlOf(gateway))

	engine, err := deeplinq.Open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, engine.Close()) }()
	admin, err := ensureAdmin(ctx, engine.Accounts())
	if err != nil {
		return err
	}
	handlers := map[net.Listener]http.Handler{control: engine.API(), gateway: engine.GatewayAPI()}
	logger.Info("listening", "control_plane", control.Addr(), "gateway", gateway.Addr())
	printWelcome(cfg, admin)
	return serve(ctx, logger, handlers)
}

// urlOf returns the URL at which this machine reaches a listener.
func urlOf(l net.Listener) string {
	address := l.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		return "http://localhost:" + strconv.Itoa(address.Port)
	}
	return "http://" + address.String()
}

// serve runs until ctx ends or a listener fails, and then drains.
func serve(ctx context.Context, logger *slog.Logger, handlers map[net.Listener]http.Handler) (err error) {
	requests, cancelRequests := context.WithCancel(context.Background())
	defer cancelRequests()
	failed := make(chan error, len(handlers))
	var servers []*http.Server
	for listener, handler := range handlers {
		server := &http.Server{
			Handler: handler, BaseContext: func(net.Listener) context.Context { return requests },
			ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
			ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
		}
		servers = append(servers, server)
		go func() { failed <- server.Serve(listener) }()
	}
	select {
	case err = <-failed:
	case <-ctx.Done():
		logger.Info("stopping")
	}
	defer time.AfterFunc(drainTime, cancelRequests).Stop()
	deadline, cancel := context.WithTimeout(context.Background(), drainTime+recordTime)
	defer cancel()
	var draining sync.WaitGroup
	for _, server := range servers {
		draining.Go(func() {
			if server.Shutdown(deadline) != nil {
				logger.Warn("closing connections that did not finish in time", "error", server.Close())
			}
		})
	}
	draining.Wait()
	return err
}
