from mmdgen.cli.main import main

raise SystemExit(main())
