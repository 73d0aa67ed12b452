import {
  Building2,
  CalendarClock,
  Gauge,
  Layers,
  List,
  type LucideIcon,
  OctagonAlert,
  Send,
  Server,
} from "lucide-react";
import type { ComponentType } from "react";
import { useSession } from "../api/session";
import { FailuresPage } from "../pages/FailuresPage";
import { JobsPage } from "../pages/jobs/JobsPage";
import { OverviewPage } from "../pages/overview/OverviewPage";
import { QueuesPage } from "../pages/QueuesPage";
import { SchedulesPage } from "../pages/SchedulesPage";
import { SubmitPage } from "../pages/submit/SubmitPage";
import { TenantsPage } from "../pages/tenants/TenantsPage";
import { WorkersPage } from "../pages/WorkersPage";

interface PageEntry {
  path: string;
  name: string;
  icon: LucideIcon;
  Content: ComponentType;
  adminOnly?: boolean;
}

const PAGES: PageEntry[] = [
  { path: "/", name: "Overview", icon: Gauge, Content: OverviewPage },
  { path: "/jobs", name: "Jobs", icon: List, Content: JobsPage },
  { path: "/failures", name: "Failures", icon: OctagonAlert, Content: FailuresPage },
  { path: "/queues", name: "Queues", icon: Layers, Content: QueuesPage, adminOnly: true },
  { path: "/workers", name: "Workers", icon: Server, Content: WorkersPage, adminOnly: true },
  { path: "/schedules", name: "Schedules", icon: CalendarClock, Content: SchedulesPage, adminOnly: true },
  { path: "/tenants", name: "Tenants", icon: Building2, Content: TenantsPage, adminOnly: true },
  { path: "/submit", name: "Submit", icon: Send, Content: SubmitPage },
];

export function usePages() {
  const { admin } = useSession();
  return PAGES.filter((page) => admin || !page.adminOnly);
}
