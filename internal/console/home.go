package console

func (c *console) homeRoutes() {
	c.page("GET /{$}", func(v *visit) error { return v.render("home", "Overview", nil) })
}
