package web

// WithConnections lowers the limit on connections, since a test may not get thousands of files.
func (c Config) WithConnections(n int) Config {
	c.connections = n
	return c
}

// Close frees the address of a server that never served.
func (s *Server) Close() { _ = s.listener.Close() }
