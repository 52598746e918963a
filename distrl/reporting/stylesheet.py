"""The CSS of the report's page."""

STYLESHEET = """
:root { --ink: #1c2430; --muted: #5d6877; --rule: #e1e5ea; --link: #2166c0; }
body {
  max-width: 1200px; margin: 0 auto; padding: 40px 24px; color: var(--ink); background: #f6f7f9;
  font: 15px/1.5 system-ui, sans-serif;
}
h1, h2 { margin: 0; line-height: 1.25; letter-spacing: -0.02em; overflow-wrap: anywhere; }
h1 { font-size: 34px; }
h2 { margin-top: 44px; padding-top: 28px; border-top: 1px solid var(--rule); font-size: 24px; }
h3 { margin: 28px 0 10px; font-size: 16px; }
h3 small { margin-left: 10px; }
small { color: var(--muted); font-size: 13px; font-weight: 400; }
a { color: var(--link); text-decoration: none; }
a:hover { text-decoration: underline; }
header p { margin: 4px 0; color: var(--muted); }
header .kicker { color: var(--link); font-weight: 600; }
nav { display: flex; flex-wrap: wrap; gap: 8px; margin-top: 16px; font-size: 14px; }
nav a { padding: 4px 12px; overflow-wrap: anywhere; }
a[download]::before { content: "↓ "; }
nav a, figure, .table { border: 1px solid var(--rule); border-radius: 8px; background: white; }
.notice { padding: 8px 14px; border-radius: 8px; color: #6b4700; background: #fdf1d6; }
.table { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 14px; }
th, td { padding: 8px 12px; text-align: left; font-variant-numeric: tabular-nums; }
th { color: var(--muted); font-size: 12.5px; font-weight: 600; white-space: nowrap; }
td { border-top: 1px solid var(--rule); }
td:first-child { min-width: 200px; overflow-wrap: anywhere; }
td i { display: inline-block; width: 10px; height: 10px; margin-right: 8px; border-radius: 50%; }
.figures :is(th, td) + * { text-align: right; }
.figures td + td { white-space: nowrap; }
.settings td:first-child { width: 200px; }
.running { color: #0b7a5b; font-weight: 600; }
.stopped { color: #a35200; font-weight: 600; }
.plots {
  display: grid; grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr));
  gap: 16px; margin-top: 16px;
}
figure { display: grid; align-content: space-between; margin: 0; overflow: hidden; }
figure img { width: 100%; }
figcaption {
  display: flex; justify-content: space-between; gap: 12px; padding: 6px 18px;
  border-top: 1px solid var(--rule); color: var(--muted); font-size: 12px;
}
figcaption a { white-space: nowrap; }
details { margin-top: 10px; color: var(--muted); font-size: 14px; }
summary { cursor: pointer; }
details ul { columns: 300px; padding: 0; list-style: none; overflow-wrap: anywhere; }
footer { margin-top: 44px; border-top: 1px solid var(--rule); color: var(--muted); }
footer :is(ul, p) { max-width: 820px; font-size: 13.5px; }
footer ul { padding-left: 18px; }
@media print { body { background: none; } figure, tr { break-inside: avoid; } }
"""
